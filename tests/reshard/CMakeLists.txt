unisono_test_program(reshard_tests changes_test.cpp layouts_test.cpp refusals_test.cpp traffic_test.cpp)
