# conda-forge ships only a CMake package of it, and Debian 12 only a pkg-config file.
find_package(httplib CONFIG QUIET)
if(NOT httplib_FOUND)
  pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)
  add_library(httplib::httplib ALIAS PkgConfig::httplib)
endif()
add_subdirectory(log)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(gradwire_cli ${sources})
# One batch, since CLI11's headers take longer to compile than any command.
set_target_properties(gradwire_cli PROPERTIES OUTPUT_NAME gradwire UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(gradwire_cli PRIVATE .. ../..)
target_link_libraries(gradwire_cli PRIVATE
  gradwire gradwire_internal gradwire_log_reports gradwire_command_line httplib::httplib)
