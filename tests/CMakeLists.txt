find_package(GTest REQUIRED)
include(GoogleTest)

# Each folder of *_test.cc files is one program, named after the folder.
file(GLOB test_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cc)
list(TRANSFORM test_files REPLACE "/.*" "" OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)
if(NOT GRADWIRE_BUILD_TOOLS)
  list(REMOVE_ITEM folders bench fuzz train why)
endif()

# Only these start threads, so ThreadSanitizer has nothing to find in the others.
set(threaded_folders base channel messaging net node process rpc store tables training)

add_custom_target(threaded_tests)
add_custom_target(unit_tests)
add_dependencies(unit_tests threaded_tests)
foreach(folder IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*_test.cc)
  add_executable(${folder}_test ${sources})
  set(group unit_tests)
  if(folder IN_LIST threaded_folders)
    set(group threaded_tests)
  endif()
  add_dependencies(${group} ${folder}_test)
  set_target_properties(${folder}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_include_directories(${folder}_test PRIVATE .)
  # Optimizing test bodies costs more time than it saves.
  target_compile_options(${folder}_test PRIVATE -O0)
  target_link_libraries(${folder}_test PRIVATE gradwire gradwire_internal GTest::gmock_main)
  gtest_discover_tests(${folder}_test DISCOVERY_MODE PRE_TEST
    PROPERTIES TIMEOUT 300 LABELS ${group})
endforeach()

if(GRADWIRE_BUILD_TOOLS)
  foreach(program IN ITEMS past_limits restarts scenario)
    add_executable(${program} e2e/${program}.cc)
    set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    target_link_libraries(${program} PRIVATE gradwire::gradwire)
  endforeach()
  add_library(mishaps MODULE e2e/mishaps.cc)
  set_target_properties(mishaps PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  # Fortified headers define `open` themselves.
  target_compile_options(mishaps PRIVATE -U_FORTIFY_SOURCE)
  target_link_libraries(mishaps PRIVATE ${CMAKE_DL_LIBS})
  target_link_libraries(bench_test PRIVATE gradwire_benchmark)
  target_link_libraries(train_test PRIVATE gradwire_trainer)
endif()

# Programs that were written against a release, as a user's were.
foreach(name IN ITEMS embedded worker)
  add_executable(v1_${name} compatibility/v1/${name}.cc)
  set_target_properties(v1_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_options(v1_${name} PRIVATE -O0)
  target_link_libraries(v1_${name} PRIVATE gradwire::gradwire)
endforeach()

foreach(folder IN ITEMS compatibility settings)
  target_compile_definitions(${folder}_test PRIVATE GRADWIRE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
endforeach()

# The simulator runs for long enough to be worth optimizing.
file(GLOB simulator_sources CONFIGURE_DEPENDS sim/*.cc)
list(FILTER simulator_sources EXCLUDE REGEX "_test.cc$")
add_library(gradwire_simulator STATIC ${simulator_sources})
target_include_directories(gradwire_simulator PRIVATE .)
target_compile_options(gradwire_simulator PRIVATE -O1)
target_link_libraries(gradwire_simulator PRIVATE gradwire gradwire_internal)
# The linker takes the program's own copy of each template, so that must not be a slow one.
target_compile_options(sim_test PRIVATE -O1)
foreach(folder IN ITEMS net rpc sim)
  target_link_libraries(${folder}_test PRIVATE gradwire_simulator)
endforeach()

if(GRADWIRE_BUILD_TOOLS)
  add_subdirectory(fuzz)
  target_sources(why_test PRIVATE why/faults.cc why/logged_job.cc ${PROJECT_SOURCE_DIR}/tools/cli/output.cc)
  target_include_directories(why_test PRIVATE ${PROJECT_SOURCE_DIR}/tools)
  target_compile_options(why_test PRIVATE -O1)
  target_link_libraries(why_test PRIVATE gradwire_simulator gradwire_log_reports)
endif()

add_executable(soak soak/soak.cc)
set_target_properties(soak PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(soak PRIVATE gradwire)
