#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>

namespace gradwire::store {

// Rows in the order of (stamp, key): a binary heap from which any row can be removed. The heap is
// kept in deques, so that growing copies no entries.
class IdleQueue {
 public:
  struct Entry {
    uint64_t stamp;
    uint64_t key;
    uint32_t row;
  };

  uint64_t bytes() const {
    return (heap_.size() * sizeof(Entry)) + (places_.size() * sizeof(uint32_t));
  }
  Entry front() const { return heap_.front(); }

  void Add(Entry entry);
  // For Move and Remove, `row` must be in the queue.
  void Move(uint32_t row, uint64_t stamp);
  void Remove(uint32_t row);

 private:
  // Puts `entry` where it belongs, starting from the vacant `place`.
  void Settle(size_t place, Entry entry);

  std::deque<Entry> heap_;
  std::deque<uint32_t> places_;  // heap_[places_[row]].row == row for each row in the queue.
};

}  // namespace gradwire::store
