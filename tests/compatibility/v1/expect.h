// What the two programs here share. They were written against the first release: add to them, but
// change no line, since a user's program would not change either.
#pragma once

#include <gradwire/gradwire.h>

#include <cstdlib>
#include <iostream>

namespace gw = gradwire;

#define EXPECT(...)                                                     \
  do {                                                                  \
    if (__VA_ARGS__) break;                                             \
    std::cerr << __FILE__ << ":" << __LINE__ << ": " #__VA_ARGS__ "\n"; \
    std::_Exit(1);                                                      \
  } while (false)

using Keys = std::vector<uint64_t>;
using Floats = std::vector<float>;
