unisono_test_program(wire_tests bond_test.cpp tls_test.cpp widening_test.cpp)
target_link_libraries(wire_tests PRIVATE unisono_runtime)

unisono_test_program(link_tests encryption_test.cpp healing_test.cpp several_links_test.cpp ucx_test.cpp)
target_link_libraries(link_tests PRIVATE unisono_runtime)
