#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "train/dataset.h"

namespace gradwire::train {

// Some examples, with each feature index listed once so that its row travels once.
class Batch {
 public:
  struct Entry {
    size_t key;  // A position in keys().
    float value;
  };

  // Replaces the contents with the stream's next `rows` examples, or as many as it has.
  void Fill(ExampleStream& stream, size_t rows);

  size_t size() const { return labels_.size(); }
  bool empty() const { return labels_.empty(); }
  std::span<const uint64_t> keys() const { return keys_; }
  bool positive(size_t row) const { return labels_[row]; }
  std::span<const Entry> entries(size_t row) const {
    return std::span(entries_).subspan(starts_[row], starts_[row + 1] - starts_[row]);
  }

 private:
  // Turns keys_, which has a key for each entry, into the distinct keys.
  void Deduplicate();

  Example example_;
  std::vector<bool> labels_;
  std::vector<size_t> starts_;
  std::vector<Entry> entries_;
  std::vector<uint64_t> keys_;
  std::vector<size_t> slots_;  // A hash table of positions in keys_.
};

}  // namespace gradwire::train
