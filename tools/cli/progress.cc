#include "cli/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <utility>

namespace gradwire::cli {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";

}  // namespace

void Progress::Begin(std::string verb, uint64_t expected_bytes) {
  verb_ = std::move(verb);
  expected_bytes_ = ::isatty(STDERR_FILENO) != 0 ? expected_bytes : 0;
}

void Progress::Add(uint64_t bytes) {
  if (expected_bytes_ == 0) return;
  done_bytes_ += bytes;
  const auto now = std::chrono::steady_clock::now();
  if (now < next_show_) return;
  next_show_ = now + std::chrono::milliseconds(100);
  shown_ = true;
  std::cerr << fmt::format("{}{}: {}% ({} MB read)", kEraseLine, verb_,
                           std::min<uint64_t>(100 * done_bytes_ / expected_bytes_, 99),
                           done_bytes_ / 1'000'000);
}

void Progress::Clear() {
  if (std::exchange(shown_, false)) std::cerr << kEraseLine;
}

}  // namespace gradwire::cli
