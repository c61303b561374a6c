#include "calls/lost_writes.h"

#include "calls/operations.h"

namespace gradwire::internal {

void LostWrites::Note(std::shared_ptr<Operation> failed) {
  if (failed->seen) return;
  // Collecting whenever the vector is full bounds its size, even if the program never asks.
  if (undecided_.size() == undecided_.capacity()) Collect(Among::kDropped);
  undecided_.push_back(std::move(failed));
  any_ = true;
}

void LostWrites::Note(const Status& failure) {
  if (failure.ok()) return;
  if (count_++ == 0) first_ = failure;
  any_ = true;
}

void LostWrites::Collect(Among among) {
  std::erase_if(undecided_, [&](const std::shared_ptr<Operation>& operation) {
    if (among == Among::kDropped && operation.use_count() > 1) return operation->seen.load();
    if (!operation->seen) Note(operation->error);
    return true;
  });
}

Status LostWrites::Take(Among among) {
  if (!any()) return {};
  Collect(among);
  any_ = !undecided_.empty();
  const uint64_t count = std::exchange(count_, 0);
  Status first = std::exchange(first_, {});
  // A write that was refused with this error, and that nobody waited for either, passes it on.
  constexpr std::string_view kContext = "an earlier write that nobody waited for failed";
  if (count == 0 || first.message().starts_with(kContext)) return first;
  return first.WithContext(
      StrCat(kContext, count > 1 ? StrCat(", as did ", count - 1, " more") : ""));
}

}  // namespace gradwire::internal
