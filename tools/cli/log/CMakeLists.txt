# What `gradwire log` makes of a folder of logs. It knows nothing of flags or of running jobs.
find_package(ZLIB REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(gradwire_log_reports OBJECT ${sources})
set_target_properties(gradwire_log_reports PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(gradwire_log_reports PRIVATE ../..)
target_link_libraries(gradwire_log_reports PRIVATE gradwire_internal ZLIB::ZLIB)
