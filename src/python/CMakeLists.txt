find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
nanobind_add_module(gradwire_python NB_STATIC NB_SUPPRESS_WARNINGS NB_DOMAIN gradwire ${sources})
target_link_libraries(gradwire_python PRIVATE gradwire)
# For base/mutex.h, the one private header that tools/check-layers lets the binding include.
target_include_directories(gradwire_python PRIVATE ..)
# Nothing but the module's entry point can then clash with what PyTorch has loaded.
target_link_options(gradwire_python PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# nanobind's own sources are not for this project's warnings and linter to judge.
target_compile_options(nanobind-static PRIVATE -w)
set_target_properties(nanobind-static PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD_BATCH_SIZE 0)

# With PYTHONPATH=BUILD/python, the package works without being installed.
set(package ${PROJECT_BINARY_DIR}/python/gradwire)
set_target_properties(gradwire_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package} UNITY_BUILD_BATCH_SIZE 0)
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/gradwire gradwire/[!.]*)
list(REMOVE_ITEM modules __pycache__)
foreach(name IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/gradwire/${name} ${package}/${name} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS gradwire_python DESTINATION gradwire COMPONENT wheel)
endif()
