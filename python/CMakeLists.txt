# The native parts of the wheel. It carries the library, the command, and the headers that the PyTorch backend is built with.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

set(CMAKE_UNITY_BUILD OFF)
file(GLOB bindings CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${bindings})
target_link_libraries(_core PRIVATE unisono::unisono)

add_custom_target(python_package)
add_dependencies(python_package _core unisono_command)

# A wheel cannot hold links, so the library gets one name. It must find its dependencies beside it.
set_target_properties(unisono PROPERTIES VERSION 0 INSTALL_RPATH $ORIGIN)
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
install(TARGETS _core DESTINATION . COMPONENT python)
install(TARGETS unisono LIBRARY DESTINATION lib COMPONENT python NAMELINK_SKIP)
install(TARGETS unisono_command DESTINATION bin COMPONENT python)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION . COMPONENT python)
foreach(dependency hwy::hwy fmt::fmt)
  get_target_property(type ${dependency} TYPE)
  if(type STREQUAL SHARED_LIBRARY)
    install(FILES $<TARGET_FILE:${dependency}> DESTINATION lib RENAME $<TARGET_SONAME_FILE_NAME:${dependency}> COMPONENT python)
  endif()
endforeach()
