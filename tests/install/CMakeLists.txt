# A user's project. tools/check-install builds it outside the checkout, once for each route.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

if(ROUTE STREQUAL "subdirectory")
  add_subdirectory(${GRADWIRE_SOURCE} gradwire)
elseif(ROUTE STREQUAL "fetchcontent")
  include(FetchContent)
  # The same folders as above, so that ccache has the objects.
  FetchContent_Declare(gradwire SOURCE_DIR ${GRADWIRE_SOURCE} BINARY_DIR gradwire)
  FetchContent_MakeAvailable(gradwire)
else()
  find_package(gradwire 0.1 REQUIRED)  # As a project from the first release's time asks.
endif()

add_executable(train train.cc)
target_link_libraries(train PRIVATE gradwire::gradwire)
