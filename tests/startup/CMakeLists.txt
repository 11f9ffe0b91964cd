unisono_test_program(startup_tests addresses_test.cpp large_jobs_test.cpp quota_test.cpp restarts_test.cpp tokens_test.cpp)
target_link_libraries(startup_tests PRIVATE unisono_bootstrap)
add_dependencies(startup_tests several_worlds)

# scripts/test-slurm builds the same program for itself.
pkg_check_modules(MPICH QUIET IMPORTED_TARGET mpich)
if(MPICH_FOUND AND NOT UNISONO_SANITIZE)
  add_executable(with_mpich with_mpi.cpp)
  target_compile_definitions(with_mpich PRIVATE MPICH_SKIP_MPICXX)
  target_include_directories(with_mpich SYSTEM PRIVATE ${MPICH_INCLUDE_DIRS})
  target_link_libraries(with_mpich PRIVATE unisono::unisono ${MPICH_LINK_LIBRARIES})
  target_sources(startup_tests PRIVATE mpi_test.cpp)
  add_dependencies(startup_tests with_mpich)
endif()
