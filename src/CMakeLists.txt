set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# A layer is a folder. Its include path holds links to itself and to the layers that it USES, and nothing else, so
# including any other folder fails to compile.
function(unisono_layer folder)
  cmake_parse_arguments(LAYER "" "" "SOURCES;USES" ${ARGN})
  get_filename_component(name ${folder} NAME)
  set(view ${CMAKE_CURRENT_BINARY_DIR}/views/${name})
  get_filename_component(parent ${view}/${folder} DIRECTORY)
  file(MAKE_DIRECTORY ${parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${folder} ${view}/${folder} SYMBOLIC)
  list(TRANSFORM LAYER_SOURCES PREPEND ${folder}/)
  list(TRANSFORM LAYER_USES PREPEND unisono_)
  add_library(unisono_${name} STATIC ${LAYER_SOURCES})
  target_include_directories(unisono_${name} PUBLIC ${view})
  target_link_libraries(unisono_${name} PUBLIC ${LAYER_USES})
endfunction()

unisono_layer(base SOURCES call.cpp error.cpp keyed_hash.cpp log.cpp settings.cpp text.cpp)
target_include_directories(unisono_base PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(unisono_base PUBLIC fmt::fmt)

unisono_layer(os USES base
  SOURCES address.cpp descriptor.cpp interfaces.cpp json_array_file.cpp library.cpp process.cpp shared_heap.cpp
          shared_mapping.cpp socket.cpp)
target_link_libraries(unisono_os PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

unisono_layer(cpu USES base SOURCES caches.cpp copies.cpp)
target_link_libraries(unisono_cpu PUBLIC hwy::hwy)
unisono_layer(reduce USES cpu SOURCES combiner.cpp reduce.cpp simd_kernels.cpp)
# These include themselves.
set_source_files_properties(cpu/copies.cpp reduce/simd_kernels.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Each target costs build time and code. Processors without AVX2 take the portable kernels.
foreach(layer unisono_cpu unisono_reduce)
  target_compile_definitions(${layer} PRIVATE "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4)")
endforeach()

unisono_layer(schedule USES base
  SOURCES catalog.cpp direct.cpp doubling.cpp group.cpp model.cpp plan.cpp trees.cpp tuning.cpp two_level.cpp)

# A library that is loaded at run time needs only its headers here. Without them, a file that says so takes its place.
function(unisono_optional target source package)
  string(TOUPPER ${package} name)
  pkg_check_modules(${name} QUIET ${package})
  option(UNISONO_${name} "Build with ${package} (needs its headers)" ${${name}_FOUND})
  message(STATUS "Unisono: ${package}: ${UNISONO_${name}}")
  if(UNISONO_${name})
    target_sources(${target} PRIVATE ${source}.cpp)
    target_include_directories(${target} SYSTEM PRIVATE ${${name}_INCLUDE_DIRS})
  else()
    target_sources(${target} PRIVATE ${source}_absent.cpp)
  endif()
endfunction()

unisono_layer(transport USES cpu os
  SOURCES handshake.cpp message_stream.cpp ring_channel.cpp switchboard.cpp tcp_channel.cpp udp_multicast.cpp)
unisono_optional(unisono_transport transport/ucx ucx)

unisono_layer(control USES os transport
  SOURCES callback_exchange.cpp exchange.cpp health.cpp id.cpp inquiry.cpp launch.cpp launchers/pmi.cpp
          launchers/torchrun.cpp meeting.cpp meeting_relay.cpp meeting_server.cpp monitor.cpp network.cpp roster.cpp standing.cpp)
unisono_optional(unisono_control control/launchers/pmix pmix)

unisono_layer(engine USES control reduce schedule
  SOURCES backoff.cpp executor.cpp message_queue.cpp request.cpp scheduler.cpp tracer.cpp watchdog.cpp)
target_link_libraries(unisono_engine PRIVATE nlohmann_json::nlohmann_json)
if(UNISONO_NVTX_HEADERS)
  target_include_directories(unisono_engine SYSTEM PRIVATE ${UNISONO_NVTX_HEADERS})
  target_compile_definitions(unisono_engine PRIVATE UNISONO_NVTX)
endif()

unisono_layer(paths/planned USES engine SOURCES planned_path.cpp)

unisono_layer(paths/shared_memory USES engine
  SOURCES copying.cpp lockstep.cpp one_step.cpp peer_buffers.cpp shared_memory_path.cpp short_broadcasts.cpp)

unisono_layer(paths/multicast USES engine SOURCES delivery.cpp flow.cpp multicast_path.cpp)

unisono_layer(paths/staged USES engine SOURCES pipeline.cpp)

if(UNISONO_CUDA)
  unisono_layer(paths/cuda USES shared_memory staged
    SOURCES allocation.cpp cluster_path.cpp clusters.cpp cuda_copier.cpp driver.cpp exports.cpp gpu.cpp imports.cpp
            launcher.cpp local_messages.cpp locate.cpp nccl.cpp nccl_collectives.cpp nccl_messages.cpp plan_runner.cpp
            rank_gpu.cpp stream_flags.cpp workspace.cpp)
  target_include_directories(unisono_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  unisono_embed_kernels(unisono_cuda paths/cuda/kernels.cu unisono_kernel_image)
else()
  unisono_layer(paths/cuda USES shared_memory staged SOURCES absent.cpp)
endif()

unisono_layer(comm USES cuda multicast planned shared_memory
  SOURCES arguments.cpp communicator.cpp derive.cpp forecast.cpp gpu_router.cpp host_paths.cpp shrink.cpp)

add_library(unisono SHARED capi/collectives.cpp capi/communicators.cpp capi/groups.cpp capi/library.cpp
  capi/operators.cpp capi/requests.cpp capi/submit.cpp)
add_library(unisono::unisono ALIAS unisono)
target_include_directories(unisono PRIVATE . INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_definitions(unisono PRIVATE UNISONO_VERSION_TEXT="${PROJECT_VERSION}")
target_compile_features(unisono INTERFACE cxx_std_20)
target_link_libraries(unisono PRIVATE unisono_comm)
# The library has threads and fork handlers, so it must never be unloaded.
target_link_options(unisono PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/capi/exports.map LINKER:-z,nodelete)
set_target_properties(unisono PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
