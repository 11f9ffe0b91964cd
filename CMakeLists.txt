cmake_minimum_required(VERSION 3.22)

file(STRINGS include/unisono/unisono.h version_lines REGEX "^#define UNISONO_VERSION_")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts "." version)
project(unisono VERSION ${version} LANGUAGES C CXX ASM
        DESCRIPTION "Collective operations on host and CUDA memory")

option(BUILD_TESTING "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(UNISONO_WARNINGS_AS_ERRORS "Fail on compiler warnings" OFF)
set(UNISONO_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "Where libraries go, under the prefix")
include(GNUInstallDirs)

# The last two keep the same bits on every path, whatever flags the user adds.
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-fno-fast-math;-ffp-contract=off>")
if(UNISONO_WARNINGS_AS_ERRORS)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Werror>")
endif()
if(UNISONO_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-fsanitize=${UNISONO_SANITIZE};-fno-sanitize-recover=all>")
  add_link_options(-fsanitize=${UNISONO_SANITIZE})
endif()

# A library with a RUNPATH ignores the program's RPATH. In conda's Python it would load the system's libstdc++, which may
# be too old for a PyTorch that is imported later.
string(APPEND CMAKE_SHARED_LINKER_FLAGS " -Wl,--disable-new-dtags")
string(APPEND CMAKE_MODULE_LINKER_FLAGS " -Wl,--disable-new-dtags")

include(cmake/dependencies.cmake)
include(cmake/cuda.cmake)

# Most of a file's compile time goes into the standard headers, so each target is compiled in one piece.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)  # GCC takes the pieces for headers.

add_subdirectory(src)
add_subdirectory(tools)
add_subdirectory(dropin)
add_subdirectory(examples)
add_subdirectory(bench)
include(cmake/install.cmake)
if(SKBUILD)
  add_subdirectory(python)
endif()

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
