# What code inside the project compiles against: private headers and their dependencies.
add_library(gradwire_internal INTERFACE)
target_include_directories(gradwire_internal INTERFACE . include)
target_include_directories(gradwire_internal SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/schemas/include)
target_link_libraries(gradwire_internal INTERFACE
  Threads::Threads flatbuffers::flatbuffers glog::glog nlohmann_json::nlohmann_json cppzmq
  fmt::fmt PkgConfig::sodium PkgConfig::xxhash)

add_library(gradwire)
add_library(gradwire::gradwire ALIAS gradwire)
target_compile_features(gradwire PUBLIC cxx_std_20)
target_include_directories(gradwire PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(gradwire PRIVATE $<BUILD_INTERFACE:gradwire_internal>)
if(BUILD_SHARED_LIBS)
  set_target_properties(gradwire PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  target_link_options(gradwire PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endif()

# A layer includes only the layers before it; tools/check-layers reads this list.
set(GRADWIRE_LAYERS base wire net rpc settings cluster scheduler store partition checkpoint server
  client coordinator worker system calls messaging training node reader tables channel process)

foreach(layer IN LISTS GRADWIRE_LAYERS)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*.cc)
  if(sources)
    add_library(gradwire_${layer} OBJECT ${sources})
    target_link_libraries(gradwire_${layer} PRIVATE gradwire_internal)
    # Position-independent code may otherwise inline nothing that another library could replace.
    target_compile_options(gradwire_${layer} PRIVATE -fno-semantic-interposition)
    add_dependencies(gradwire_${layer} gradwire_schemas)
    target_sources(gradwire PRIVATE $<TARGET_OBJECTS:gradwire_${layer}>)
  endif()
endforeach()

set_source_files_properties(base/version.cc PROPERTIES
  COMPILE_DEFINITIONS GRADWIRE_VERSION="${PROJECT_VERSION}")

# Lets loops with square roots and selects vectorize. Neither flag changes a result.
target_compile_options(gradwire_store PRIVATE -fno-math-errno -fno-trapping-math)

if(GRADWIRE_BUILD_PYTHON)
  add_subdirectory(python)
endif()
