cmake_minimum_required(VERSION 3.22)
project(gradwire VERSION 0.2.0 LANGUAGES CXX
  DESCRIPTION "A messaging layer and sharded tables for parameter-server training")

option(GRADWIRE_BUILD_TOOLS "Build gradwire, gradwire-train and gradwire-bench" ${PROJECT_IS_TOP_LEVEL})
option(GRADWIRE_BUILD_TESTS "Build the tests and the examples" ${PROJECT_IS_TOP_LEVEL})
option(GRADWIRE_BUILD_PYTHON "Build the Python package, which needs nanobind" OFF)
option(GRADWIRE_INSTALL "Add the rules for cmake --install" ${PROJECT_IS_TOP_LEVEL})
option(GRADWIRE_WERROR "Treat warnings as errors" OFF)
set(GRADWIRE_SANITIZE "" CACHE STRING "A value for -fsanitize=, such as address,undefined or thread")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Parsing headers is most of the build, so the files of one target compile together.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 8)

# Replicas must compute the same bits on any CPU, so no multiply and add may be fused.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off)
# GCC 12 reports these inside the standard library's own strings and optionals.
add_compile_options("$<$<CXX_COMPILER_ID:GNU>:-Wno-restrict;-Wno-maybe-uninitialized>")
# Clang checks the annotations of base/mutex.h.
add_compile_options("$<$<CXX_COMPILER_ID:Clang>:-Wthread-safety;-Werror=thread-safety>")
if(GRADWIRE_WERROR)
  add_compile_options(-Werror)
endif()
if(GRADWIRE_SANITIZE)
  add_compile_options(-fsanitize=${GRADWIRE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${GRADWIRE_SANITIZE})
  # The sources test for these, which GCC defines and Clang 19 does not.
  if(GRADWIRE_SANITIZE MATCHES address)
    add_compile_definitions(__SANITIZE_ADDRESS__)
  elseif(GRADWIRE_SANITIZE MATCHES thread)
    add_compile_definitions(__SANITIZE_THREAD__)
  endif()
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(FlatBuffers CONFIG REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(glog REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(cppzmq REQUIRED)
pkg_check_modules(sodium REQUIRED IMPORTED_TARGET libsodium)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

add_subdirectory(schemas)
add_subdirectory(src)

if(GRADWIRE_BUILD_TOOLS)
  find_package(CLI11 REQUIRED)
  # For the files that parse flags. The heavy work is in libraries, and optimizing CLI11 takes long.
  # At -O0 the linker would give the libraries these files' slow copies of templates.
  add_library(gradwire_command_line INTERFACE)
  target_link_libraries(gradwire_command_line INTERFACE CLI11::CLI11)
  target_compile_options(gradwire_command_line INTERFACE -O1)
  add_subdirectory(tools/cli)
  add_subdirectory(tools/train)
  add_subdirectory(bench)
endif()

if(GRADWIRE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()

if(GRADWIRE_INSTALL)
  include(tools/packaging/install.cmake)
endif()
