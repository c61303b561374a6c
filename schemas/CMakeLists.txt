# Generated headers assert the exact FlatBuffers version, so they are made at build time.
file(GLOB schemas CONFIGURE_DEPENDS *.fbs)
set(headers)
foreach(schema IN LISTS schemas)
  cmake_path(GET schema STEM name)
  set(header ${CMAKE_CURRENT_BINARY_DIR}/include/schemas/${name}_generated.h)
  add_custom_command(OUTPUT ${header} DEPENDS ${schema}
    COMMAND flatbuffers::flatc --cpp --cpp-std c++17 --scoped-enums --gen-object-api --reflect-types
            -o ${CMAKE_CURRENT_BINARY_DIR}/include/schemas ${schema})
  list(APPEND headers ${header})
endforeach()

add_custom_target(gradwire_schemas DEPENDS ${headers})
