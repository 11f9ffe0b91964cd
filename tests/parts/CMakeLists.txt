unisono_test_program(parts_tests accumulator_test.cpp checked_parts.cpp parts_test.cpp)

unisono_test_program(parts_layer_tests layers_test.cpp)
target_link_libraries(parts_layer_tests PRIVATE unisono_comm)

if(UNISONO_CUDA)
  unisono_gpu_objects(parts_gpu_objects checked_parts.cpp gpu_test.cpp)
  target_link_libraries(gpu_tests PRIVATE parts_gpu_objects)
  target_link_libraries(gpu_model_tests PRIVATE parts_gpu_objects)
endif()
