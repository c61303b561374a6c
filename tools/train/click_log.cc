#include "train/click_log.h"

#include <cmath>

#include "train/metrics.h"
#include "train/random.h"

namespace gradwire::train {
namespace {

// Id k, from 1 on, has a chance in proportion to k^-1.2. This inverts the integral of that.
uint64_t ZipfId(double fraction) {
  const double beyond_last = std::pow(ClickLog::kIdsPerField, -0.2);
  return static_cast<uint64_t>(std::pow(1 - fraction * (1 - beyond_last), -5));
}

}  // namespace

class ClickLog::Stream final : public ExampleStream {
 public:
  Stream(const ClickLog& log, Share share, uint64_t epoch)
      : log_(log), workers_(share.workers), epoch_(epoch), row_(share.rank) {}

  bool Next(Example& example) override {
    if (row_ >= log_.rows_) return false;
    Random random({log_.seed_, static_cast<uint64_t>(log_.part_), epoch_, row_});
    row_ += workers_;
    example.features.clear();
    for (uint64_t field = 0; field < kFields; ++field) {
      example.features.push_back({field * kIdsPerField + ZipfId(random.Fraction()), 1});
    }
    example.positive = random.Fraction() < Sigmoid(log_.TrueLogit(example));
    return true;
  }

 private:
  const ClickLog& log_;
  uint64_t workers_;
  uint64_t epoch_;
  uint64_t row_;
};

Survey ClickLog::Check(Share share) const {
  return {rows_, share.rank == 0 ? Random({seed_, rows_}).Next() : 0};
}

std::unique_ptr<ExampleStream> ClickLog::Read(Share share, uint64_t epoch) const {
  return std::make_unique<Stream>(*this, share, epoch);
}

float ClickLog::TrueLogit(const Example& example) const {
  constexpr double kBias = -1.5;
  constexpr double kLargestWeight = 0.8;
  double logit = kBias;
  for (const Feature& feature : example.features) {
    logit += kLargestWeight * (2 * Random({seed_, feature.index}).Fraction() - 1);
  }
  return static_cast<float>(logit);
}

}  // namespace gradwire::train
