// A fuzz target is one NAME_fuzz.cc file that defines a static Target. main.cc gives it to
// libFuzzer, and replay_test.cc runs its seeds and the files in inputs/NAME.
#pragma once

#include <cstddef>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"

namespace gradwire::fuzz {

using Inputs = std::vector<std::string>;

class Target {
 public:
  struct Options {
    // Returns whether the input was accepted, as every seed must be. A fault throws or crashes.
    // The function must reach no network and no file but its own.
    bool (*run)(std::string_view input);
    Inputs (*seeds)();
    // The input is a list, as in records.h, and is mutated a record at a time.
    bool records = false;
  };

  Target(const std::string& name, Options options) { Registry()[name] = options; }
  static const std::map<std::string, Options>& All() { return Registry(); }

 private:
  static std::map<std::string, Options>& Registry() {
    static std::map<std::string, Options> targets;
    return targets;
  }
};

template <typename... Parts>
void Expect(bool holds, const Parts&... parts) {
  if (!holds) throw std::logic_error(StrCat("a check failed: ", parts...));
}

}  // namespace gradwire::fuzz
