#include "base/text.h"

#include <cxxabi.h>

#include <cerrno>
#include <chrono>
#include <nlohmann/json.hpp>
#include <system_error>

namespace gradwire {

std::string Quote(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string FormatDuration(Duration duration) {
  const int64_t ms = std::chrono::round<std::chrono::milliseconds>(duration).count();
  if (ms < 1000) return StrCat(ms, "ms");
  const int64_t tenths = (ms + 50) / 100;
  return tenths % 10 == 0 ? StrCat(tenths / 10, "s") : StrCat(tenths / 10, ".", tenths % 10, "s");
}

std::string ExceptionText() {
  try {
    throw;
  } catch (const std::exception& error) {
    return error.what();
  } catch (const abi::__forced_unwind&) {
    throw;  // The thread is being ended, which must not be stopped.
  } catch (...) {
    return "an exception that is no std::exception";
  }
}

std::string ErrnoText() { return std::generic_category().message(errno); }

}  // namespace gradwire
