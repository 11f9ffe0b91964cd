set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# A layer is a folder. Its include path holds links to itself and to the layers that it USES, and nothing else, so
# including any other folder fails to compile.
function(unisono_layer folder)
  cmake_parse_arguments(LAYER "" ONLY USES ${ARGN})
  string(REGEX REPLACE "^paths/" "" name ${folder})
  string(REPLACE / _ name ${name})
  set(view ${CMAKE_CURRENT_BINARY_DIR}/views/${name})
  get_filename_component(parent ${view}/${folder} DIRECTORY)
  file(MAKE_DIRECTORY ${parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${folder} ${view}/${folder} SYMBOLIC)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "absent\\.cpp$")
  if(LAYER_ONLY)
    set(sources ${folder}/${LAYER_ONLY})
  endif()
  list(TRANSFORM LAYER_USES PREPEND unisono_)
  add_library(unisono_${name} STATIC ${sources})
  target_include_directories(unisono_${name} PUBLIC ${view})
  target_link_libraries(unisono_${name} PUBLIC ${LAYER_USES})
endfunction()

unisono_layer(base)
target_include_directories(unisono_base PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(unisono_base PUBLIC fmt::fmt OpenSSL::Crypto)

unisono_layer(os USES base)
target_link_libraries(unisono_os PUBLIC OpenSSL::SSL Threads::Threads ${CMAKE_DL_LIBS})

unisono_layer(memory USES os)

unisono_layer(cpu USES base)
target_link_libraries(unisono_cpu PUBLIC hwy::hwy)
unisono_layer(reduce USES cpu)
# These include themselves.
set_source_files_properties(cpu/copies.cpp reduce/simd_kernels.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Each target costs build time and code. Processors without AVX2 take the portable kernels. The bits below
# HWY_AVX3 are its later variants.
foreach(layer unisono_cpu unisono_reduce)
  target_compile_definitions(${layer} PRIVATE "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|(HWY_AVX3-1))")
endforeach()

unisono_layer(plans USES base)
unisono_layer(route USES plans)

# A library that is loaded at run time needs only its headers here. Without them, the file that says so takes the place of
# those whose paths begin with `stem`.
function(unisono_optional target stem package)
  string(TOUPPER ${package} name)
  pkg_check_modules(${name} QUIET ${package})
  option(UNISONO_${name} "Build with ${package} (needs its headers)" ${${name}_FOUND})
  message(STATUS "Unisono: ${package}: ${UNISONO_${name}}")
  if(UNISONO_${name})
    target_include_directories(${target} SYSTEM PRIVATE ${${name}_INCLUDE_DIRS})
  else()
    get_target_property(sources ${target} SOURCES)
    list(FILTER sources EXCLUDE REGEX "/src/${stem}")
    set_target_properties(${target} PROPERTIES SOURCES "${sources};${stem}_absent.cpp")
  endif()
endfunction()

unisono_layer(transport USES cpu os)
unisono_optional(unisono_transport transport/ucx ucx)

unisono_layer(bootstrap USES transport)
unisono_optional(unisono_bootstrap bootstrap/launchers/pmix pmix)

unisono_layer(runtime USES memory transport)

unisono_layer(membership USES bootstrap runtime)

unisono_layer(growth USES membership)

unisono_layer(engine USES membership reduce route)
target_link_libraries(unisono_engine PRIVATE nlohmann_json::nlohmann_json)
if(UNISONO_NVTX_HEADERS)
  target_include_directories(unisono_engine SYSTEM PRIVATE ${UNISONO_NVTX_HEADERS})
  target_compile_definitions(unisono_engine PRIVATE UNISONO_NVTX)
endif()

unisono_layer(paths/planned USES engine)

unisono_layer(paths/shared_memory USES engine)

unisono_layer(paths/multicast USES engine)

unisono_layer(paths/staged USES engine)

if(UNISONO_CUDA)
  unisono_layer(cuda/driver USES os)
  target_include_directories(unisono_cuda_driver SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
  unisono_layer(cuda/kernels USES cuda_driver reduce)
  unisono_embed_kernels(unisono_cuda_kernels cuda/kernels/device_code.cu unisono_kernel_image)
  unisono_layer(cuda/memory USES cuda_driver)
  unisono_layer(cuda/nccl USES cuda_driver route)
  unisono_layer(paths/gpu USES cuda_kernels cuda_memory cuda_nccl shared_memory staged)
else()
  unisono_layer(paths/gpu USES shared_memory staged ONLY absent.cpp)
endif()

unisono_layer(comm USES gpu growth multicast planned shared_memory)

unisono_layer(reshard USES comm)

unisono_layer(windows USES comm)

file(GLOB entry_points CONFIGURE_DEPENDS capi/*.cpp)
add_library(unisono SHARED ${entry_points})
add_library(unisono::unisono ALIAS unisono)
target_include_directories(unisono PRIVATE . INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_definitions(unisono PRIVATE UNISONO_VERSION_TEXT="${PROJECT_VERSION}")
target_compile_features(unisono INTERFACE cxx_std_20)
target_link_libraries(unisono PRIVATE unisono_reshard unisono_windows)
# The library has threads and fork handlers, so it must never be unloaded.
target_link_options(unisono PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/capi/exports.map LINKER:-z,nodelete)
# On x86-64 nothing of Highway's shared library is used: see cpu/dispatch.h.
target_link_options(unisono PRIVATE LINKER:--as-needed)
set_target_properties(unisono PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
