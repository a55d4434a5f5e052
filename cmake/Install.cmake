# `cmake --install`: the command, the library with its headers, a CMake package and a pkg-config file.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/trapline)

install(TARGETS trapline_cli)
install(TARGETS trapline EXPORT trapline-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/trapline TYPE INCLUDE)

install(EXPORT trapline-targets NAMESPACE trapline:: DESTINATION ${package_folder})
write_basic_package_version_file(trapline-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/trapline-config.cmake ${PROJECT_BINARY_DIR}/trapline-config-version.cmake
        DESTINATION ${package_folder})

# The paths are relative to the file, so that `--prefix` may differ from the prefix that was configured.
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(TRANSFORM TRAPLINE_LINK_LIBRARIES PREPEND -l OUTPUT_VARIABLE pc_libraries)
list(JOIN pc_libraries " " pc_libraries)
configure_file(cmake/trapline.pc.in trapline.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/trapline.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
