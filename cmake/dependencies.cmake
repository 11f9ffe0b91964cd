# The system's copy of each dependency comes first, and a pinned download only where there is none.
include(FetchContent)

macro(unisono_depend package least_version repository tag)
  find_package(${package} ${least_version} CONFIG QUIET)
  if(NOT ${package}_FOUND)
    message(STATUS "${package} ${least_version} or later is not installed; downloading ${tag}")
    FetchContent_Declare(${package} GIT_REPOSITORY https://github.com/${repository}.git GIT_TAG ${tag} GIT_SHALLOW ON)
    FetchContent_MakeAvailable(${package})
  endif()
endmacro()

# These matter only to downloaded copies, which are linked in and not installed.
set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
foreach(extra HWY_ENABLE_CONTRIB HWY_ENABLE_EXAMPLES HWY_ENABLE_INSTALL HWY_ENABLE_TESTS FMT_INSTALL INSTALL_GTEST)
  set(${extra} OFF)
endforeach()

find_package(Threads REQUIRED)
unisono_depend(hwy 1.0.3 google/highway 1.0.7)
unisono_depend(fmt 8.1 fmtlib/fmt 10.2.1)
unisono_depend(CLI11 2.1 CLIUtils/CLI11 v2.4.2)
unisono_depend(nlohmann_json 3.10 nlohmann/json v3.11.3)
if(BUILD_TESTING)
  unisono_depend(GTest 1.11 google/googletest v1.14.0)
endif()
if(NOT TARGET hwy::hwy)
  add_library(hwy::hwy ALIAS hwy)
endif()
