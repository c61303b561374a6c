#pragma once

#include <sys/mman.h>

#include <string>
#include <string_view>

#include "base/descriptor.h"
#include "fuzz/target.h"

namespace gradwire::fuzz {

// A file in memory, for the readers that take a path.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view bytes) : fd_(::memfd_create("input", MFD_CLOEXEC)) {
    Expect(::write(fd_.get(), bytes.data(), bytes.size()) == std::ssize(bytes), ErrnoText());
  }
  std::string path() const { return StrCat("/proc/self/fd/", fd_.get()); }

 private:
  const Descriptor fd_;
};

}  // namespace gradwire::fuzz
