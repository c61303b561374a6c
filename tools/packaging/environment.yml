# Everything that building Gradwire needs, without root. See docs/installing.md.
name: gradwire
channels: [conda-forge, nodefaults]
dependencies:
  - cxx-compiler
  - cmake
  - ninja
  - pkg-config
  - zeromq
  - cppzmq
  - flatbuffers
  - fmt
  - glog
  - libsodium
  - xxhash
  - zlib
  - nlohmann_json
  - cli11
  - cpp-httplib
  - gtest
  - gmock
  - python>=3.11
  - pip
  - numpy
  - nanobind
  - scikit-build-core
