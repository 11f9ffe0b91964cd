if(NOT UNISONO_CUDA)
  return()
endif()

# These are linked twice: to CUDA, and to the model.
function(unisono_gpu_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PRIVATE test_support CUDA::toolkit)
endfunction()
unisono_gpu_objects(gpu_support ../support/gpu.cpp)
unisono_gpu_objects(gpu_test_objects ahead_test.cpp calls_test.cpp failure_test.cpp graph_test.cpp memory_test.cpp
  reshard_test.cpp windows_test.cpp)

unisono_test_program(gpu_tests)
target_link_libraries(gpu_tests PRIVATE gpu_support gpu_test_objects CUDA::cudart_static)
add_dependencies(gpu_tests unisono_command poisson)

# It answers to the names of the driver and of NCCL, in a folder of its own.
file(GLOB model_sources CONFIGURE_DEPENDS model/*.cpp)
add_library(gpu_model SHARED ${model_sources})
set(model_folder ${CMAKE_CURRENT_BINARY_DIR}/model)
set_target_properties(gpu_model PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${model_folder} UNITY_BUILD OFF)
target_include_directories(gpu_model PRIVATE .. ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_options(gpu_model PRIVATE -Wno-unknown-pragmas -fno-strict-aliasing -ffp-contract=off)
target_link_libraries(gpu_model PRIVATE CUDA::toolkit Threads::Threads ${CMAKE_DL_LIBS})
file(MAKE_DIRECTORY ${model_folder})
file(CREATE_LINK libcuda.so.1 ${model_folder}/libnccl.so.2 SYMBOLIC)

add_executable(gpu_model_tests)
target_link_libraries(gpu_model_tests PRIVATE gpu_support gpu_test_objects test_support)
if(NCCL_LIBRARY AND NOT UNISONO_SANITIZE)
  unisono_gpu_objects(nccl_stream_tests nccl_streams_test.cpp)
  target_link_libraries(gpu_model_tests PRIVATE nccl_stream_tests unisono_nccl)
endif()
target_link_libraries(gpu_model_tests PRIVATE gpu_model)

# The cases left out need the real thing, or more memory or time than a CPU has for them.
gtest_discover_tests(gpu_model_tests TEST_PREFIX Model. DISCOVERY_MODE PRE_TEST
  TEST_FILTER -*Above2To31*:*Doctor*:*Solver*:*RunningOut*:*Multicast*
  PROPERTIES TIMEOUT 300 ENVIRONMENT LD_LIBRARY_PATH=${model_folder})
add_test(NAME Model.OneQueue COMMAND gpu_model_tests --gtest_brief=1 --gtest_filter=Gpu.*Single*:Gpu.*Free*:*/GpuAhead.*)
set_tests_properties(Model.OneQueue
  PROPERTIES TIMEOUT 300 ENVIRONMENT "LD_LIBRARY_PATH=${model_folder};CUDA_DEVICE_MAX_CONNECTIONS=1")
