#include "train/shuffle.h"

#include <utility>

namespace gradwire::train {

ShuffledStream::ShuffledStream(std::unique_ptr<ExampleStream> source, Random random)
    : source_(std::move(source)), random_(random) {
  constexpr size_t kWindowRows = 1 << 15;
  constexpr size_t kWindowFeatures = 1 << 22;
  Example example;
  size_t features = 0;
  while (window_.size() < kWindowRows && features < kWindowFeatures && source_->Next(example)) {
    features += example.features.size();
    window_.push_back(example);
  }
}

bool ShuffledStream::Next(Example& example) {
  if (window_.empty()) return false;
  Example& drawn = window_[random_.Next() % window_.size()];
  std::swap(example, drawn);
  if (!source_->Next(drawn)) {
    std::swap(drawn, window_.back());
    window_.pop_back();
  }
  return true;
}

}  // namespace gradwire::train
