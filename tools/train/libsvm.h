#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "train/dataset.h"

namespace gradwire::train {

// A file of `LABEL INDEX:VALUE ...` lines. A bad one is refused with its file, line and cause.
class LibsvmFile final : public Dataset {
 public:
  explicit LibsvmFile(std::string path) : path_(std::move(path)) {}

  Survey Check(Share share) const override;
  std::unique_ptr<ExampleStream> Read(Share share, uint64_t epoch) const override;

 private:
  std::string path_;
};

}  // namespace gradwire::train
