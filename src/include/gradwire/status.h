// How calls report failure. A failed call returns its error; it is thrown only if the caller asks,
// through ThrowIfError or by taking the value of a Result that has none.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace gradwire {

// Grouped by what the caller should do. The numbers travel on the wire and never change.
enum class Code : uint8_t {
  kOk = 0,
  // Fix the input, the settings or the order of calls.
  kInvalidArgument = 1,
  kNotFound = 2,
  kAlreadyExists = 3,
  kFailedPrecondition = 4,
  kPermissionDenied = 5,
  // The same call may work later.
  kResourceExhausted = 6,
  kDeadlineExceeded = 7,
  kCancelled = 8,
  kUnavailable = 9,
  kIoError = 10,
  // Give up: the job has ended, stored data is damaged, or a peer misbehaved.
  kAborted = 11,
  kDataLoss = 12,
  kInternal = 13,
};

// A name such as "deadline_exceeded".
std::string_view ToString(Code code);

// What a failed call did at its receivers.
enum class Outcome : uint8_t { kNotApplied, kPartlyApplied, kUnknown };

// "not_applied", "partly_applied" or "unknown".
std::string_view ToString(Outcome outcome);

// Success, or an error that names the peer and the cause. Cheap to copy, and it never changes. Act
// on the code: the message is for people, and may be reworded.
class [[nodiscard]] Status {
 public:
  Status() = default;
  Status(Code code, std::string message, Outcome outcome = Outcome::kNotApplied);

  bool ok() const { return error_ == nullptr; }
  Code code() const { return ok() ? Code::kOk : error_->code; }
  std::string_view message() const { return ok() ? std::string_view() : error_->message; }
  // Meaningful only for an error.
  Outcome outcome() const { return ok() ? Outcome::kUnknown : error_->outcome; }

  // The same status with "context: " before its message.
  Status WithContext(std::string_view context) const;
  // "ok", or "code: message".
  std::string ToString() const;
  // Throws Error unless ok().
  void ThrowIfError() const;

 private:
  struct Details {
    Code code;
    Outcome outcome;
    std::string message;
  };
  std::shared_ptr<const Details> error_;
};

// A failed Status as an exception.
class Error : public std::runtime_error {
 public:
  explicit Error(Status status)
      : std::runtime_error(status.ToString()), status_(std::move(status)) {}
  const Status& status() const { return status_; }

 private:
  Status status_;
};

// A value, or the error that prevented it.
template <typename T>
class [[nodiscard]] Result {
 public:
  template <typename U = T>
    requires(std::is_convertible_v<U, T> && !std::is_same_v<std::decay_t<U>, Status> &&
             !std::is_same_v<std::decay_t<U>, Result>)
  Result(U&& value) : value_(std::forward<U>(value)) {}
  Result(Status error)
      : status_(error.ok() ? Status(Code::kInternal, "a result has no value") : std::move(error)) {}

  bool ok() const { return value_.has_value(); }
  const Status& status() const { return status_; }

  // These throw Error unless ok().
  T& value() & { return ok() ? *value_ : throw Error(status_); }
  const T& value() const& { return ok() ? *value_ : throw Error(status_); }
  T value() && { return std::move(value()); }
  T& operator*() & { return value(); }
  const T& operator*() const& { return value(); }
  T operator*() && { return std::move(value()); }
  T* operator->() { return &value(); }
  const T* operator->() const { return &value(); }

 private:
  Status status_;
  std::optional<T> value_;
};

}  // namespace gradwire
