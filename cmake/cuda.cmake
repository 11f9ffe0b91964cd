# The library links nothing of CUDA: it embeds its kernels, and loads the driver at run time.
find_package(CUDAToolkit 12 QUIET)
option(UNISONO_CUDA "Build the GPU path (needs the CUDA toolkit, 12 or later)" ${CUDAToolkit_FOUND})
if(NOT UNISONO_CUDA)
  message(STATUS "Unisono: building without CUDA")
  return()
endif()
find_package(CUDAToolkit 12 REQUIRED)
find_path(UNISONO_NVTX_HEADERS nvtx3/nvToolsExt.h HINTS ${CUDAToolkit_INCLUDE_DIRS})

execute_process(COMMAND ${CUDAToolkit_BIN_DIR}/__nvcc_device_query OUTPUT_VARIABLE local_gpus ERROR_QUIET)
if(local_gpus MATCHES "^[0-9,]+$")
  string(REPLACE "," ";" local_gpus "${local_gpus}")
else()
  set(local_gpus 80 90)
endif()
set(UNISONO_CUDA_ARCHITECTURES "${local_gpus}" CACHE STRING
    "GPUs to compile for, such as 80;90. Later ones compile the lowest one's PTX at first use.")
message(STATUS "Unisono: building with CUDA ${CUDAToolkit_VERSION} for ${UNISONO_CUDA_ARCHITECTURES}")

# The benchmark, the solver and the tests use the CUDA runtime, linked statically.
set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
set(CMAKE_CUDA_ARCHITECTURES ${UNISONO_CUDA_ARCHITECTURES})
set(CMAKE_CUDA_STANDARD 17)
enable_language(CUDA)

# Compiles `source` and adds it to `target` as the bytes of `symbol`.
function(unisono_embed_kernels target source symbol)
  set(image ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.fatbin)
  set(architectures ${UNISONO_CUDA_ARCHITECTURES})
  list(SORT architectures COMPARE NATURAL)
  list(GET architectures 0 lowest)
  list(TRANSFORM architectures REPLACE ".+" "-gencode=arch=compute_\\0,code=sm_\\0")
  add_custom_command(
    OUTPUT ${image}
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -fatbin -std=c++20 -O3 --fmad=false --expt-relaxed-constexpr
            ${architectures} -gencode=arch=compute_${lowest},code=compute_${lowest} -Xfatbin=-compress-all
            -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src -MD -MF ${image}.d
            ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${image}
    DEPENDS ${source}
    DEPFILE ${image}.d
    VERBATIM)
  configure_file(${PROJECT_SOURCE_DIR}/cmake/embed.s.in ${symbol}.s @ONLY)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.s ${image})
  set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/${symbol}.s PROPERTIES OBJECT_DEPENDS ${image})
endfunction()
