#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <deque>
#include <stdexcept>
#include <unordered_map>

#include "bench/timing.h"
#include "bench/workload.h"

namespace gradwire::bench {
namespace {

// A system with no network. A faulty one repeats its first echo, and loses its second push.
class FakeClient final : public Client {
 public:
  explicit FakeClient(bool faulty) : faulty_(faulty) {}

  void StartEcho(const Buffer& payload) override { echoes_.push_back(payload); }
  std::span<const std::byte> FinishEcho() override {
    if (!faulty_ || reply_.empty()) reply_ = echoes_.front();
    echoes_.pop_front();
    return reply_.bytes();
  }

  void PushDense(const Buffer& values) override {
    dense_.resize(values.as<float>().size());
    if (Loses()) return;
    std::ranges::transform(dense_, values.as<float>(), dense_.begin(), std::plus());
  }
  void PullDense(std::span<float> out) override { std::ranges::copy(dense_, out.begin()); }

  void PushRows(std::span<const uint64_t> keys, std::span<const float> gradients) override {
    if (Loses()) return;
    for (size_t i = 0; i < gradients.size(); ++i) {
      rows_[keys[i / kRowFloats]][i % kRowFloats] -= kSgdRate * gradients[i];
    }
  }
  void PullRows(std::span<const uint64_t> keys, std::span<float> out) override {
    for (size_t i = 0; i < keys.size(); ++i)
      std::ranges::copy(rows_[keys[i]], &out[i * kRowFloats]);
  }

 private:
  bool Loses() { return faulty_ && ++pushes_ == 2; }

  bool faulty_;
  int pushes_ = 0;
  std::deque<Buffer> echoes_;
  Buffer reply_;
  std::vector<float> dense_;
  std::unordered_map<uint64_t, std::array<float, kRowFloats>> rows_;
};

TEST(WorkloadsTest, EachNoticesWrongData) {
  const Trial trial{.size = 1000, .seconds = 0};
  for (const Workload& workload : TransferWorkloads()) {
    FakeClient sound(false);
    EXPECT_GT(workload.run(sound, trial).at("value"), 0) << workload.name;
    FakeClient faulty(true);
    EXPECT_THROW(workload.run(faulty, trial), std::runtime_error) << workload.name;
  }
}

TEST(TimingTest, QuantilesInterpolate) {
  EXPECT_EQ(Quantile({7}, 0.99), 7);
  EXPECT_EQ(Quantile({9, 1, 4}, 0.5), 4);
  EXPECT_EQ(Quantile({9, 1, 4, 2}, 0.5), 3);
}

}  // namespace
}  // namespace gradwire::bench
