add_library(yardstick_loop OBJECT yardstick.cpp)
target_link_libraries(yardstick_loop PUBLIC unisono::unisono Threads::Threads)
# The same optimisation as the MPI builds get, so that the loop around the calls is the same.
target_compile_options(yardstick_loop PRIVATE -O2)

add_executable(yardstick)
add_executable(yardstick_alloc yardstick_alloc.cpp)
add_executable(yardstick_threads yardstick_threads.cpp)
target_link_libraries(yardstick PRIVATE yardstick_loop)
target_link_libraries(yardstick_alloc PRIVATE yardstick_loop)
target_link_libraries(yardstick_threads PRIVATE yardstick_loop -Wl,--wrap=main,--wrap=unisono_comm_create)

add_executable(messages messages.cpp)
target_link_libraries(messages PRIVATE unisono::unisono)
target_compile_options(messages PRIVATE -O2)

add_executable(put_signal put_signal.cpp)
target_link_libraries(put_signal PRIVATE unisono::unisono)
target_compile_options(put_signal PRIVATE -O2)

add_executable(communicators communicators.cpp)
target_link_libraries(communicators PRIVATE unisono::unisono Threads::Threads)

if(MPI_C_FOUND)
  foreach(program communicators messages put_signal yardstick)
    add_executable(${program}_mpi ${program}.cpp)
    target_link_libraries(${program}_mpi PRIVATE MPI::MPI_C Threads::Threads)
    target_compile_definitions(${program}_mpi PRIVATE YARDSTICK_MPI OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
    target_compile_options(${program}_mpi PRIVATE -O2)
  endforeach()
endif()

# imb.py builds its own copy, for the Open MPI that it installs. This one keeps up with the compilers and linters.
if(OPENMPI_FOUND)
  add_library(imb_on_open_mpi OBJECT imb_on_open_mpi.cpp)
  target_include_directories(imb_on_open_mpi SYSTEM PRIVATE ${OPENMPI_INCLUDE_DIRS})
  target_compile_definitions(imb_on_open_mpi PRIVATE OMPI_SKIP_MPICXX)
endif()

add_executable(healing healing.cpp)
target_link_libraries(healing PRIVATE unisono::unisono)

add_executable(waiting waiting.cpp)
target_link_libraries(waiting PRIVATE unisono::unisono)

add_executable(faults faults.cpp)
target_link_libraries(faults PRIVATE unisono::unisono)

if(UNISONO_CUDA)
  find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${CUDAToolkit_LIBRARY_DIR})
endif()
if(NCCL_LIBRARY)
  add_executable(beside_nccl beside_nccl.cpp)
  target_link_libraries(beside_nccl PRIVATE unisono::unisono fmt::fmt CUDA::cudart_static ${NCCL_LIBRARY})
  add_executable(nccl_calls nccl_calls.cpp)
  target_link_libraries(nccl_calls PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
endif()

add_executable(parts parts/calls.cpp)
target_link_libraries(parts PRIVATE unisono::unisono fmt::fmt)
target_compile_options(parts PRIVATE -O3)
