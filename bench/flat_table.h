// The baseline's storage: as little as holds the data, on huge pages.
#pragma once

#include <sys/mman.h>

#include <bit>
#include <cstdint>
#include <new>
#include <span>
#include <vector>

#include "bench/trial.h"

namespace gradwire::bench {

// `size` zeroed values.
template <typename T>
class HugeArray {
 public:
  explicit HugeArray(size_t size) : bytes_(size * sizeof(T) + 2 * kPageBytes) {
    mapping_ = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping_ == MAP_FAILED) throw std::bad_alloc();
    madvise(mapping_, bytes_, MADV_HUGEPAGE);
    const size_t to_boundary = -reinterpret_cast<uintptr_t>(mapping_) % kPageBytes;
    data_ = reinterpret_cast<T*>(static_cast<std::byte*>(mapping_) + to_boundary);
  }
  HugeArray(const HugeArray&) = delete;
  HugeArray& operator=(const HugeArray&) = delete;
  ~HugeArray() { munmap(mapping_, bytes_); }

  T& operator[](size_t index) { return data_[index]; }

 private:
  static constexpr size_t kPageBytes = 2 << 20;

  size_t bytes_;
  void* mapping_;
  T* data_;
};

// Open addressing with a fixed capacity. The keys are random already, so they are their own hashes.
class FlatTable {
 public:
  explicit FlatTable(size_t rows)
      : mask_(std::bit_ceil(2 * rows) - 1), slots_(mask_ + 1), values_(rows * kRowFloats) {}

  // Calls visit(i, row) for the i-th key, adding missing rows. It looks up the whole batch first,
  // then touches the rows, and prefetches in both passes.
  template <typename Visit>
  void ForEach(std::span<const uint64_t> keys, Visit visit) {
    constexpr size_t kAhead = 24;
    rows_.resize(keys.size());
    for (size_t i = 0; i < keys.size(); ++i) {
      if (i + kAhead < keys.size()) __builtin_prefetch(&slots_[keys[i + kAhead] & mask_]);
      rows_[i] = FindOrAdd(keys[i]);
    }
    for (size_t i = 0; i < keys.size(); ++i) {
      if (i + kAhead < keys.size()) __builtin_prefetch(rows_[i + kAhead]);
      visit(i, rows_[i]);
    }
  }

 private:
  struct Slot {
    uint64_t key;
    float* row;
  };

  float* FindOrAdd(uint64_t key) {
    for (size_t index = key & mask_;; index = (index + 1) & mask_) {
      Slot& slot = slots_[index];
      if (slot.row == nullptr) slot = {key, &values_[used_++ * kRowFloats]};
      if (slot.key == key) return slot.row;
    }
  }

  size_t mask_;
  HugeArray<Slot> slots_;
  HugeArray<float> values_;
  size_t used_ = 0;
  std::vector<float*> rows_;
};

}  // namespace gradwire::bench
