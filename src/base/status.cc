#include "gradwire/status.h"

#include <array>

#include "base/text.h"

namespace gradwire {

std::string_view ToString(Code code) {
  // clang-format off
  static constexpr std::array<std::string_view, 14> kNames = {
      "ok", "invalid_argument", "not_found", "already_exists", "failed_precondition",
      "permission_denied", "resource_exhausted", "deadline_exceeded", "cancelled", "unavailable",
      "io_error", "aborted", "data_loss", "internal"};
  // clang-format on
  const auto index = static_cast<size_t>(code);
  return index < kNames.size() ? kNames[index] : "unknown";
}

std::string_view ToString(Outcome outcome) {
  if (outcome == Outcome::kNotApplied) return "not_applied";
  return outcome == Outcome::kPartlyApplied ? "partly_applied" : "unknown";
}

Status::Status(Code code, std::string message, Outcome outcome) {
  if (code != Code::kOk) {
    error_ = std::make_shared<const Details>(Details{code, outcome, std::move(message)});
  }
}

Status Status::WithContext(std::string_view context) const {
  return ok() ? Status() : Status(code(), StrCat(context, ": ", message()), outcome());
}

std::string Status::ToString() const {
  return ok() ? "ok" : StrCat(gradwire::ToString(code()), ": ", message());
}

void Status::ThrowIfError() const {
  if (!ok()) throw Error(*this);
}

}  // namespace gradwire
