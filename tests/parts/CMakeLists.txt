unisono_test_program(parts_tests accumulator_test.cpp checked_parts.cpp parts_test.cpp)

unisono_test_program(parts_layer_tests layers_test.cpp)
target_link_libraries(parts_layer_tests PRIVATE unisono_comm)

if(UNISONO_CUDA)
  unisono_test_program(parts_gpu_tests checked_parts.cpp gpu_test.cpp ../support/gpu.cpp)
  target_link_libraries(parts_gpu_tests PRIVATE CUDA::cudart_static)
endif()
