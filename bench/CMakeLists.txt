# All but the command line, so that tests/bench can link it.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
add_library(gradwire_benchmark STATIC ${sources})
set_target_properties(gradwire_benchmark PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(gradwire_benchmark PUBLIC ..)
target_link_libraries(gradwire_benchmark
  PUBLIC gradwire PRIVATE cppzmq nlohmann_json::nlohmann_json)

add_executable(gradwire-bench main.cc)
target_link_libraries(gradwire-bench PRIVATE gradwire_benchmark gradwire_command_line)

option(GRADWIRE_BENCH_PEERS "Build gradwire-bench's gRPC, Open MPI and PyTorch peers, where installed" OFF)
if(GRADWIRE_BENCH_PEERS)
  add_subdirectory(peers)
endif()
