// A sparse Sum table in two std::maps, to compare a Shard with.
#pragma once

#include <algorithm>
#include <map>

#include "store/capacity.h"
#include "store/helpers.h"
#include "store/initializer.h"
#include "store/stamp.h"

namespace gradwire::store {

using When = std::pair<uint64_t, uint32_t>;  // A step, and a tick in it.

struct ModelRow {
  bool operator==(const ModelRow&) const = default;

  Floats values;
  When written;
  uint32_t sightings = 0;  // Above 0 only in a key that awaits admission.
  uint64_t age = 0;
  uint64_t use = 0;
};
using ModelRows = std::map<uint64_t, ModelRow>;

inline ModelRows ContentsOf(const Snapshot& snapshot) {
  ModelRows contents;
  const size_t dim = snapshot.spec().options.dim;
  size_t count = 0;
  for (uint64_t cursor = 0; const auto batch = snapshot.Next(cursor);) {
    count += batch->keys.size();
    for (size_t i = 0; i < batch->keys.size(); ++i) {
      ModelRow& row = contents[batch->keys[i]];
      if (!batch->values.empty())
        row.values.assign(&batch->values[i * dim], &batch->values[i * dim] + dim);
      if (!batch->stamps.empty()) {
        row.written = {StepOfStamp(batch->stamps[i]), TickOfStamp(batch->stamps[i])};
      }
      if (!batch->sightings.empty()) row.sightings = batch->sightings[i];
      if (!batch->ages.empty()) row.age = batch->ages[i];
      if (!batch->uses.empty()) row.use = batch->uses[i];
    }
  }
  EXPECT_EQ(count, contents.size());
  EXPECT_EQ(count, snapshot.rows() + snapshot.candidates());
  return contents;
}

class ShardModel {
 public:
  enum class Write : uint8_t { kPush, kSet, kAdd };

  explicit ShardModel(const Spec& spec) : spec_(spec), capacity_(Capacity::Of(spec, 0, 1)) {}

  size_t rows() const { return rows_.size(); }

  ModelRows Contents() const {
    ModelRows all = rows_;
    all.insert(candidates_.begin(), candidates_.end());
    return all;
  }

  Floats Pull(uint64_t key) const {
    if (rows_.contains(key)) return rows_.at(key).values;
    Floats values(spec_.options.dim);
    FillInitial(spec_, key, values);
    return values;
  }

  // Returns false if the cap refuses the call.
  bool Apply(Write write, const KeyList& keys, const Floats& floats, uint64_t step) {
    const bool refuses = spec_.options.max_bytes > 0 && !spec_.options.evict_at_cap;
    const auto before = refuses ? std::pair(rows_, candidates_) : std::pair<ModelRows, ModelRows>();
    When now = {step, 0};
    if (spec_.orders_writes() && step <= latest_.first) now = {latest_.first, latest_.second + 1};
    unknown_ = 0;
    for (size_t i = 0; i < keys.size(); ++i)
      ApplyOne(write, keys[i], &floats[i * spec_.options.dim], now);
    if (refuses && rows_.size() > capacity_.rows) {
      std::tie(rows_, candidates_) = before;
      return false;
    }
    latest_ = now;
    use_clock_ = UseClockAfter(use_clock_, keys.size() - unknown_, unknown_, capacity_.rows);
    Shrink(rows_, capacity_.rows);
    Shrink(candidates_, capacity_.candidates);
    return true;
  }

  void Erase(uint64_t key) {
    rows_.erase(key);
    candidates_.erase(key);
  }

  void Expire(Moment now) {
    const uint64_t steps = spec_.options.evict_idle_steps;
    const uint64_t passed = spec_.expires_by_time() ? now.time - std::exchange(time_, now.time) : 0;
    for (ModelRows* rows : {&rows_, &candidates_}) {
      for (auto& [key, row] : *rows) row.age += passed;
    }
    const auto idle = [&](const auto& entry) {
      return (steps > 0 && entry.second.written.first + steps < now.step) ||
             entry.second.age > spec_.idle_milliseconds();
    };
    std::erase_if(rows_, idle);
    std::erase_if(candidates_, idle);
  }

 private:
  void ApplyOne(Write write, uint64_t key, const float* floats, When now) {
    if (!rows_.contains(key)) {
      ++unknown_;
      ModelRow& candidate = candidates_[key];
      const uint32_t seen = candidate.sightings;
      candidate.age = 0;
      candidate.written = std::max(candidate.written, now);
      if (write == Write::kPush && ++candidate.sightings < spec_.options.admit_after) return;
      candidates_.erase(key);
      rows_.emplace(key, ModelRow{Pull(key)});
      if (spec_.counts_uses() && seen > 0) rows_[key].use = AddUses(0, seen, use_clock_);
    }
    ModelRow& row = rows_[key];
    row.age = 0;
    if (spec_.counts_uses()) row.use = AddUses(row.use, 1, use_clock_);
    if (spec_.evicts()) row.written = std::max(row.written, now);
    for (float& value : row.values) value = write == Write::kSet ? *floats++ : value + *floats++;
  }

  static void Shrink(ModelRows& rows, uint64_t most) {
    if (rows.size() <= most) return;
    std::vector<std::pair<When, uint64_t>> order;
    for (const auto& [key, row] : rows)
      order.emplace_back(row.use > 0 ? When(row.use, 0) : row.written, key);
    std::ranges::sort(order);
    for (size_t i = 0; rows.size() > most; ++i) rows.erase(order[i].second);
  }

  Spec spec_;
  Capacity capacity_;
  ModelRows rows_;
  ModelRows candidates_;
  When latest_;
  uint64_t time_ = 0;
  uint64_t use_clock_ = kFirstUseClock;
  uint64_t unknown_ = 0;  // The keys of this write that had no row.
};

}  // namespace gradwire::store
