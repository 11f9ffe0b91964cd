add_executable(yardstick yardstick.cpp)
target_link_libraries(yardstick PRIVATE unisono::unisono)
# The same optimisation as the MPI builds get, so that the loop around the calls is the same.
target_compile_options(yardstick PRIVATE -O2)
