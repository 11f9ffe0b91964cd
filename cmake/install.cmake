include(CMakePackageConfigHelpers)

# Every installed file finds the others relative to itself, so the prefix can be chosen late, or moved.
file(RELATIVE_PATH lib_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH include_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set_target_properties(unisono_command poisson survivors PROPERTIES INSTALL_RPATH "$ORIGIN/${lib_from_bin}")

install(TARGETS unisono EXPORT unisono-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS unisono_command poisson survivors)
install(DIRECTORY include/unisono TYPE INCLUDE)
install(DIRECTORY examples DESTINATION ${CMAKE_INSTALL_DATADIR}/unisono)
install(FILES LICENSE TYPE DOC)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/unisono)
install(EXPORT unisono-targets NAMESPACE unisono:: FILE unisono-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(unisono-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/unisono-config-version.cmake DESTINATION ${package_dir})

configure_file(cmake/unisono.pc.in unisono.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/unisono.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
