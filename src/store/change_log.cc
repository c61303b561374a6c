#include "store/change_log.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace gradwire::store {
namespace {

void AddPeriod(const ChangeLog::Period& later, ChangeLog::Period& sum) {
  sum.written.Add(later.written);
  sum.erased.insert(sum.erased.end(), later.erased.begin(), later.erased.end());
}

}  // namespace

uint64_t RowSet::Count() const {
  uint64_t count = 0;
  for (const uint64_t word : words_) count += std::popcount(word);
  return count;
}

void RowSet::Add(std::span<const uint32_t> rows) {
  std::span words(words_);  // A copy cannot alias the words, so it stays in registers.
  constexpr size_t kLineWords = kCacheLine / sizeof(uint64_t);
  if (rows.size() * kLineWords >= words.size()) {
    for (size_t at = 0; at < words.size(); at += kLineWords) __builtin_prefetch(&words[at], 1);
  }
  for (const uint32_t row : rows) {
    if (row / 64 >= words.size()) [[unlikely]] {
      words_.resize((row / 64) + 1);
      words = words_;
    }
    words[row / 64] |= uint64_t{1} << (row % 64);
  }
}

void RowSet::Add(const RowSet& other) {
  words_.resize(std::max(words_.size(), other.words_.size()));
  for (size_t i = 0; i < other.words_.size(); ++i) words_[i] |= other.words_[i];
}

void RowSet::Truncate(uint32_t end) {
  words_.resize(std::min<size_t>(words_.size(), (end + 63) / 64));
  words_.shrink_to_fit();
}

void ChangeLog::EnterRecent() {
  if (recent_.empty()) return;
  RowSet& written = periods_.back().written;
  written.Add(recent_);
  recent_.clear();
  most_recent_ = 32 * written.bytes() / kCacheLine;
}

void ChangeLog::NoteErased(uint64_t key, uint32_t row) {
  if (periods_.empty()) return;
  EnterRecent();
  for (Period& period : periods_) period.written.Remove(row);
  periods_.back().erased.push_back(key);
  ++erasures_;
}

void ChangeLog::NoteMoved(uint32_t from, uint32_t to) {
  EnterRecent();
  for (Period& period : periods_) {
    if (period.written.Has(from)) period.written.Add(to);
    period.written.Remove(from);
  }
}

void ChangeLog::Truncate(uint32_t end) {
  EnterRecent();
  recent_.shrink_to_fit();
  for (Period& period : periods_) period.written.Truncate(end);
}

void ChangeLog::Begin(uint64_t save, std::span<const uint64_t> kept) {
  EnterRecent();
  for (Period& period : std::exchange(periods_, {})) {
    if (std::ranges::count(kept, period.save) > 0) {
      periods_.push_back(std::move(period));
    } else if (periods_.empty()) {
      erasures_ -= period.erased.size();
    } else {
      AddPeriod(period, periods_.back());
    }
  }
  periods_.push_back({save});
}

void ChangeLog::Continue(uint64_t save) {
  EnterRecent();
  if (periods_.empty() || periods_.back().save != save) periods_.push_back({save});
}

void ChangeLog::ForgetOldest() {
  EnterRecent();
  erasures_ -= periods_.front().erased.size();
  periods_.erase(periods_.begin());
  recent_.shrink_to_fit();
}

std::span<const ChangeLog::Period> ChangeLog::periods() {
  EnterRecent();
  return periods_;
}

std::span<const ChangeLog::Period> ChangeLog::Since(uint64_t save) {
  EnterRecent();
  return {std::ranges::find(periods_, save, &Period::save), periods_.end()};
}

ChangeLog::Period ChangeLog::Sum(std::span<const Period> periods) {
  Period sum{periods.front().save};
  for (const Period& period : periods) AddPeriod(period, sum);
  return sum;
}

uint64_t ChangeLog::bytes() const {
  uint64_t total = (erasures_ * sizeof(uint64_t)) + (recent_.capacity() * sizeof(uint32_t));
  for (const Period& period : periods_) total += period.written.bytes();
  return total;
}

}  // namespace gradwire::store
