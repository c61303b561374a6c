// The storage of the baselines and of the peers: as little as holds the data, on huge pages.
#pragma once

#include <malloc.h>
#include <sys/mman.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <new>
#include <span>
#include <vector>

#include "bench/trial.h"

namespace gradwire::bench {

// Otherwise glibc hands received messages back to the kernel, and the next ones page-fault.
inline void KeepFreedMemory() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
}

// Received frames have any alignment.
using LooseFloat [[gnu::aligned(1)]] = float;

#if defined(__x86_64__)
[[gnu::target("avx512f"), gnu::flatten]] void With512Bits(auto loop) { loop(); }
[[gnu::target("avx2"), gnu::flatten]] void With256Bits(auto loop) { loop(); }
#endif

// The choice is a branch, since the resolvers of target_clones run before the sanitizers start.
void WithWidestVectors(auto loop) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) return With512Bits(loop);
  if (__builtin_cpu_supports("avx2")) return With256Bits(loop);
#endif
  loop();
}

inline void AddFloats(float* sums, const void* floats, size_t count) {
  WithWidestVectors([=] {
    const auto* addend = static_cast<const LooseFloat*>(floats);
    for (size_t i = 0; i < count; ++i) sums[i] += addend[i];
  });
}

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

  void Push(std::span<const uint64_t> keys, const void* floats) {
    const auto* gradients = static_cast<const LooseFloat*>(floats);
    ForEach(keys, [gradients](size_t i, float* __restrict row) {
      for (size_t j = 0; j < kRowFloats; ++j) row[j] -= kSgdRate * gradients[i * kRowFloats + j];
    });
  }

  // The result is valid until the next pull.
  std::span<float> Pull(std::span<const uint64_t> keys) {
    ForEach(keys, [pulled = &pulled_[0]](size_t i, const float* row) {
      std::memcpy(&pulled[i * kRowFloats], row, kRowFloats * sizeof(float));
    });
    return {&pulled_[0], keys.size() * kRowFloats};
  }

 private:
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
    WithWidestVectors([visit, rows = std::span(rows_)] {
      for (size_t i = 0; i < rows.size(); ++i) {
        if (i + kAhead < rows.size()) __builtin_prefetch(rows[i + kAhead]);
        visit(i, rows[i]);
      }
    });
  }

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
  HugeArray<float> pulled_{kRowsPerStep * kRowFloats};
};

}  // namespace gradwire::bench
