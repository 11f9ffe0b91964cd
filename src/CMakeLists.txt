set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# A layer is a folder. Its include path holds links to itself and to the layers that it USES, and nothing else, so
# including any other folder fails to compile.
function(unisono_layer folder)
  cmake_parse_arguments(LAYER "" "" "SOURCES;USES" ${ARGN})
  string(REGEX REPLACE "^paths/" "" name ${folder})
  string(REPLACE / _ name ${name})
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

unisono_layer(base SOURCES call.cpp error.cpp keyed_hash.cpp log.cpp settings.cpp text.cpp time.cpp)
target_include_directories(unisono_base PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(unisono_base PUBLIC fmt::fmt)

unisono_layer(os USES base
  SOURCES address.cpp cpus.cpp descriptor.cpp interfaces.cpp json_array_file.cpp library.cpp local_datagrams.cpp pages.cpp
          process.cpp socket.cpp)
target_link_libraries(unisono_os PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

unisono_layer(memory USES os SOURCES heap.cpp region.cpp)

unisono_layer(cpu USES base SOURCES caches.cpp copies.cpp)
target_link_libraries(unisono_cpu PUBLIC hwy::hwy)
unisono_layer(reduce USES cpu SOURCES combiner.cpp reduce.cpp simd_kernels.cpp)
# These include themselves.
set_source_files_properties(cpu/copies.cpp reduce/simd_kernels.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Each target costs build time and code. Processors without AVX2 take the portable kernels.
foreach(layer unisono_cpu unisono_reduce)
  target_compile_definitions(${layer} PRIVATE "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4)")
endforeach()

unisono_layer(plans USES base
  SOURCES catalog.cpp direct.cpp doubling.cpp model.cpp plan.cpp team.cpp trees.cpp tuning.cpp two_level.cpp)
unisono_layer(route USES plans SOURCES nccl_abilities.cpp prediction.cpp route.cpp topology.cpp)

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
  SOURCES connection.cpp dialer.cpp handshake.cpp message_stream.cpp ring_link.cpp tcp_wire.cpp udp_multicast.cpp)
unisono_optional(unisono_transport transport/ucx ucx)

unisono_layer(bootstrap USES transport
  SOURCES callback_exchange.cpp client.cpp exchange.cpp id.cpp launch.cpp launchers/pmi.cpp launchers/torchrun.cpp server.cpp
          tree.cpp)
unisono_optional(unisono_bootstrap bootstrap/launchers/pmix pmix)

unisono_layer(runtime USES memory transport
  SOURCES context.cpp liveness.cpp monitor.cpp network.cpp network_service.cpp progress_thread.cpp)

unisono_layer(membership USES bootstrap runtime
  SOURCES assembly.cpp local_ranks.cpp membership.cpp mismatch.cpp network_setup.cpp peer_status.cpp remote_ranks.cpp
          roster.cpp)

unisono_layer(engine USES membership reduce route
  SOURCES backoff.cpp executor.cpp kernel_copies.cpp message_examination.cpp message_queue.cpp
          message_shortcuts.cpp request.cpp scheduler.cpp tracer.cpp watchdog.cpp)
target_link_libraries(unisono_engine PRIVATE nlohmann_json::nlohmann_json)
if(UNISONO_NVTX_HEADERS)
  target_include_directories(unisono_engine SYSTEM PRIVATE ${UNISONO_NVTX_HEADERS})
  target_compile_definitions(unisono_engine PRIVATE UNISONO_NVTX)
endif()

unisono_layer(paths/planned USES engine SOURCES planned_path.cpp)

unisono_layer(paths/shared_memory USES engine
  SOURCES across_hosts.cpp copying.cpp kernel_reads.cpp lengths.cpp local_call.cpp lockstep.cpp one_step.cpp
          peer_buffers.cpp pipes.cpp reducer.cpp shared_memory_path.cpp short_broadcasts.cpp)

unisono_layer(paths/multicast USES engine SOURCES delivery.cpp flow.cpp multicast_path.cpp)

unisono_layer(paths/staged USES engine SOURCES pipeline.cpp)

if(UNISONO_CUDA)
  unisono_layer(cuda/driver USES os SOURCES driver.cpp)
  target_include_directories(unisono_cuda_driver SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
  unisono_layer(cuda/kernels USES cuda_driver reduce SOURCES kernels.cpp)
  unisono_embed_kernels(unisono_cuda_kernels cuda/kernels/device_code.cu unisono_kernel_image)
  unisono_layer(cuda/memory USES cuda_driver SOURCES allocation.cpp exports.cpp imports.cpp)
  unisono_layer(cuda/nccl USES cuda_driver route SOURCES collectives.cpp nccl.cpp)
  unisono_layer(paths/gpu USES cuda_kernels cuda_memory cuda_nccl shared_memory staged
    SOURCES collectives.cpp cuda_copier.cpp gpu.cpp layout.cpp local_messages.cpp locate.cpp nccl_messages.cpp plan_runner.cpp
            rank_gpu.cpp stream_flags.cpp workspace.cpp)
else()
  unisono_layer(paths/gpu USES shared_memory staged SOURCES absent.cpp)
endif()

unisono_layer(comm USES gpu multicast planned shared_memory
  SOURCES arguments.cpp communicator.cpp derive.cpp gpu_dispatch.cpp host_paths.cpp parent_exchange.cpp shrink.cpp
          subset_watch.cpp)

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
