#include "base/path.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "base/limits.h"
#include "base/text.h"

namespace gradwire {
namespace {

// One slash after the scheme is enough, since Python's pathlib drops the second.
bool IsUrl(std::string_view path) {
  const size_t end = path.find(":/");
  if (end == std::string_view::npos || !IsAsciiLetter(path[0])) return false;
  return std::ranges::all_of(path.substr(0, end), [](char c) {
    return IsAsciiLetter(c) || IsAsciiDigit(c) || c == '+' || c == '-' || c == '.';
  });
}

// An empty `user` is this process's own. The result is empty if there is no such user.
std::string HomeOf(const std::string& user) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the library never changes the environment.
  const char* home = user.empty() ? std::getenv("HOME") : nullptr;
  if (home != nullptr && *home != '\0') return home;
  std::vector<char> buffer(64 * limits::kKiB);
  passwd entry{};
  passwd* found = nullptr;
  if (user.empty()) {
    ::getpwuid_r(::getuid(), &entry, buffer.data(), buffer.size(), &found);
  } else {
    ::getpwnam_r(user.c_str(), &entry, buffer.data(), buffer.size(), &found);
  }
  return found == nullptr ? "" : found->pw_dir;
}

}  // namespace

Result<std::string> ResolveFolder(std::string_view path) {
  if (path.empty()) {
    return Fail(Code::kInvalidArgument, "the path is empty; \".\" is the working folder");
  }
  if (path.find('\0') != std::string_view::npos) {
    return Fail(Code::kInvalidArgument, "the path ", Quote(path), " has a NUL byte; remove it");
  }
  if (IsUrl(path)) {
    return Fail(Code::kInvalidArgument, Quote(path),
                " is a URL, and Gradwire takes only paths; mount the storage and give its path, or "
                "use a local folder and copy the files");
  }
  std::string expanded(path);
  if (path.starts_with('~')) {
    const std::string first(path.substr(0, path.find('/')));
    const std::string home = HomeOf(first.substr(1));
    if (home.empty()) {
      return Fail(Code::kInvalidArgument, "this host knows no home folder for ", Quote(first),
                  "; give the full path, or put ./ before a name that begins with ~");
    }
    expanded.replace(0, first.size(), home);
  }
  std::error_code error;
  const std::filesystem::path absolute = std::filesystem::absolute(expanded, error);
  if (error) {
    return Fail(Code::kIoError, "cannot find the working folder for ", Quote(path), ": ",
                ErrnoText(error.value()), "; give the full path");
  }
  std::filesystem::path clean = "/";
  for (const std::filesystem::path& part : absolute.relative_path()) {
    if (!part.empty() && part != ".") clean /= part;
  }
  return clean.string();
}

}  // namespace gradwire
