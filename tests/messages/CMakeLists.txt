unisono_test_program(message_tests any_source_test.cpp)
target_compile_definitions(message_tests PRIVATE HAS_UCX=$<BOOL:${UNISONO_UCX}>)
