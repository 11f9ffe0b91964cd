unisono_test_program(window_tests service_test.cpp windows_test.cpp)
target_link_libraries(window_tests PRIVATE unisono_windows)
target_compile_definitions(window_tests PRIVATE HAS_UCX=$<BOOL:${UNISONO_UCX}>)
