# What `cmake --install`, CPack and a wheel get. The Python extension's rule is in src/python.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

if(SKBUILD)
  install(TARGETS gradwire_cli DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
  return()
endif()

install(TARGETS gradwire EXPORT gradwire INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY src/include/gradwire TYPE INCLUDE)

if(GRADWIRE_BUILD_TOOLS)
  set(programs gradwire_cli gradwire-train gradwire-bench)
  install(TARGETS ${programs})
  if(BUILD_SHARED_LIBS)
    file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
    set_property(TARGET ${programs} APPEND PROPERTY INSTALL_RPATH $ORIGIN/${to_libraries})
  endif()
endif()

# Whoever links the static library must link what it uses.
set(modules "libzmq fmt libsodium libxxhash")
if(BUILD_SHARED_LIBS)
  set(static OFF)
else()
  set(static ON)
  set(pc_requires ${modules})
  set(pc_libs " -lglog -pthread")
  foreach(library IN ITEMS Threads::Threads glog::glog PkgConfig::gradwire_dependencies)
    target_link_libraries(gradwire INTERFACE $<INSTALL_INTERFACE:$<LINK_ONLY:${library}>>)
  endforeach()
  set(CPACK_DEBIAN_PACKAGE_DEPENDS
    "libzmq3-dev, libfmt-dev, libgoogle-glog-dev, libunwind-dev, libsodium-dev, libxxhash-dev, pkg-config")
endif()

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/gradwire)
install(EXPORT gradwire NAMESPACE gradwire:: FILE gradwire-targets.cmake DESTINATION ${cmake_folder})
configure_file(${CMAKE_CURRENT_LIST_DIR}/gradwire-config.cmake.in packaging/gradwire-config.cmake @ONLY)
# A program that asks for an earlier release still compiles against this one.
write_basic_package_version_file(packaging/gradwire-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/packaging/gradwire-config.cmake
  ${PROJECT_BINARY_DIR}/packaging/gradwire-config-version.cmake DESTINATION ${cmake_folder})

# Relative to the file itself, so that it holds under any --prefix.
file(RELATIVE_PATH pc_to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/gradwire.pc.in packaging/gradwire.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/packaging/gradwire.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The Gradwire project")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ${BUILD_SHARED_LIBS})
  include(CPack)
endif()
