#include "train/batch.h"

#include <bit>

#include "train/random.h"

namespace gradwire::train {

void Batch::Fill(ExampleStream& stream, size_t rows) {
  labels_.clear();
  starts_.assign(1, 0);
  entries_.clear();
  keys_.clear();
  while (size() < rows && stream.Next(example_)) {
    labels_.push_back(example_.positive);
    for (const Feature& feature : example_.features) {
      entries_.push_back({keys_.size(), feature.value});
      keys_.push_back(feature.index);
    }
    starts_.push_back(entries_.size());
  }
  Deduplicate();
}

void Batch::Deduplicate() {
  constexpr size_t kFree = SIZE_MAX;
  slots_.assign(std::bit_ceil(2 * keys_.size()), kFree);
  const size_t mask = slots_.size() - 1;
  size_t distinct = 0;
  for (Entry& entry : entries_) {
    const uint64_t key = keys_[entry.key];
    size_t slot = Random({key}).Next() & mask;
    while (slots_[slot] != kFree && keys_[slots_[slot]] != key) slot = (slot + 1) & mask;
    if (slots_[slot] == kFree) {
      slots_[slot] = distinct;
      keys_[distinct++] = key;
    }
    entry.key = slots_[slot];
  }
  keys_.resize(distinct);
}

}  // namespace gradwire::train
