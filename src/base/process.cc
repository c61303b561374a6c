#include "base/process.h"

#include <sys/stat.h>

#include "base/kernel_files.h"
#include "base/text.h"

namespace gradwire {

ProcessStat StatOf(int64_t pid) {
  // "pid (name) state parent ...", where the name may hold any character.
  const std::string text = TextOfFile(StrCat("/proc/", pid, "/stat"));
  const std::vector<std::string> words = Split(text.substr(text.rfind(')') + 1), " ");
  if (words.empty()) return {};
  return {.state = words[0][0], .parent = static_cast<int64_t>(CountAt(words, 1))};
}

uint64_t PidNamespace() {
  struct stat link{};
  return ::stat("/proc/self/ns/pid", &link) == 0 ? link.st_ino : 0;
}

}  // namespace gradwire
