find_package(ZLIB REQUIRED)

# All but the command line, so that tests/train can link it.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
add_library(gradwire_trainer STATIC ${sources})
set_target_properties(gradwire_trainer PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(gradwire_trainer PUBLIC ..)
target_link_libraries(gradwire_trainer
  PUBLIC gradwire ZLIB::ZLIB PRIVATE nlohmann_json::nlohmann_json PkgConfig::xxhash)

add_executable(gradwire-train main.cc)
target_link_libraries(gradwire-train PRIVATE gradwire_trainer gradwire_command_line)
