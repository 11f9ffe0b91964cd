add_executable(unisono_command main.cpp cores.cpp doctor.cpp launcher.cpp plan.cpp
  bench/collective.cpp bench/command.cpp bench/host_device.cpp bench/measure.cpp bench/report.cpp bench/values.cpp)
set_target_properties(unisono_command PROPERTIES OUTPUT_NAME unisono)
target_include_directories(unisono_command PRIVATE .)
target_link_libraries(unisono_command PRIVATE unisono::unisono CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
if(UNISONO_CUDA)
  target_sources(unisono_command PRIVATE bench/cuda_device.cu)
  target_compile_definitions(unisono_command PRIVATE UNISONO_CUDA)
endif()
