unisono_test_program(recovery_tests recovery_test.cpp simulation.cpp)
target_link_libraries(recovery_tests PRIVATE unisono_growth)

unisono_test_program(healing_tests chaos_test.cpp growing_test.cpp hosts_test.cpp)
