if(NCCL_LIBRARY)
  unisono_test_program(nccl_tests nccl_test.cpp ../support/gpu.cpp)
  target_link_libraries(nccl_tests PRIVATE unisono_nccl CUDA::cudart_static)
  target_compile_definitions(nccl_tests PRIVATE REAL_NCCL="${NCCL_LIBRARY}")
  add_dependencies(nccl_tests nccl_by_name unisono_command)
endif()

# Further arguments are for the run between hosts.
function(unisono_mpi_test name mpi launcher)
  add_executable(${name} mpi_program.cpp mpi_habits.cpp)
  target_link_libraries(${name} PRIVATE ${mpi} GTest::gmock ${CMAKE_DL_LIBS})
  target_compile_definitions(${name} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  set(command ${CMAKE_CURRENT_SOURCE_DIR}/mpi_test.sh ${launcher} $<TARGET_FILE:unisono_mpi> $<TARGET_FILE:${name}>)
  add_test(NAME MpiDropIn.${name} COMMAND ${command})
  # With neither shared memory nor a network of Unisono's, only MPI's messages are left.
  add_test(NAME MpiDropIn.${name}_between_hosts COMMAND ${command} ${ARGN})
  set_tests_properties(MpiDropIn.${name}_between_hosts PROPERTIES ENVIRONMENT UNISONO_TRANSPORTS=cuda)
  if(UNISONO_CUDA)
    target_link_libraries(${name} PRIVATE CUDA::cudart_static)
    target_compile_definitions(${name} PRIVATE UNISONO_CUDA)
  endif()
endfunction()

if(MPI_C_FOUND)
  unisono_mpi_test(mpi_program MPI::MPI_C ${MPIEXEC_EXECUTABLE})
endif()

# Debian installs MPICH beside its default, Open MPI. Its own collectives spin, so comparing with them once is enough.
find_program(MPICH_LAUNCHER mpiexec.mpich)
pkg_check_modules(MPICH QUIET IMPORTED_TARGET mpich)
if(MPICH_FOUND AND MPICH_LAUNCHER)
  unisono_mpi_test(mpich_program PkgConfig::MPICH ${MPICH_LAUNCHER} --gtest_filter=Habits.*)
  set_target_properties(mpich_program PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()
