#include "base/process.h"

#include <sys/stat.h>

#include <fstream>
#include <sstream>

#include "base/text.h"

namespace gradwire {

ProcessStat StatOf(int64_t pid) {
  // "pid (name) state parent ...", where the name may hold any character.
  std::ifstream file(StrCat("/proc/", pid, "/stat"));
  std::string text;
  std::getline(file, text, '\0');
  std::istringstream fields(text.substr(text.rfind(')') + 1));
  ProcessStat stat;
  fields >> stat.state >> stat.parent;
  return stat;
}

uint64_t PidNamespace() {
  struct stat link{};
  return ::stat("/proc/self/ns/pid", &link) == 0 ? link.st_ino : 0;
}

}  // namespace gradwire
