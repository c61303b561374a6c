#include "partition/partition.h"

#include <gtest/gtest.h>

#include <array>

#include "partition/gradient_norm.h"

namespace gradwire::ps {
namespace {

cluster::Layout ThreeWorkers() {
  cluster::Layout layout;
  layout.workers = 3;
  layout.servers = layout.worker_groups = layout.server_groups = 1;
  layout.partitions = layout.replicas = layout.sync_freq = 1;
  return layout;
}

// A partition with one synchronous table of one float, which adds up what is pushed to it.
class PartitionTest : public testing::Test {
 protected:
  PartitionTest() { Write(0, {.kind = ops::Create{}, .payload = Buffer::Copy(spec_.ToJson())}); }

  Op Numbered(int writer, Op op) {
    op.table = spec_.id;
    op.writer = writer;
    op.generation = 1;
    if (IsWrite(op.kind)) op.sequence = ++sequences_.at(writer);
    return op;
  }
  Op Write(int writer, const Op& unnumbered) {
    Op op = Numbered(writer, unnumbered);
    EXPECT_FALSE(partition_.Check(op).has_value());
    EXPECT_EQ(partition_.Apply(op).message(), "");
    return op;
  }
  Op Send(int writer, ops::Kind kind, float value, uint64_t step = 0) {
    const Buffer payload = Buffer::Copy(std::as_bytes(std::span(&value, 1)));
    return Write(writer, {.kind = kind, .step = step, .payload = payload});
  }
  void Seal(std::initializer_list<int> writers, uint64_t step = 0) {
    for (const int writer : writers) Write(writer, {.kind = ops::Step{step + 1}, .step = step});
  }
  Result<Buffer> Pull(uint64_t step) { return partition_.Answer(Numbered(0, {.step = step})); }
  float ValueIn(uint64_t step) { return Pull(step).value().as<float>().front(); }

  const store::Spec spec_ = store::Spec::Dense("t", {.size = 1, .consistency = Sync{}});
  const store::OptimizerRegistry optimizers_;
  ShardContext context_{optimizers_, store::NewPagePool()};
  Partition partition_{context_, ThreeWorkers(), 0};
  std::array<uint64_t, 3> sequences_{};
};

TEST_F(PartitionTest, AppliesAStepOnlyWhenEveryWorkerHasSealedIt) {
  Send(0, ops::Push{}, 1);
  Send(1, ops::Push{}, 2);
  Seal({0, 1});
  Send(0, ops::Push{}, 10, /*step=*/1);
  EXPECT_EQ(ValueIn(0), 0);
  EXPECT_EQ(Pull(1).status().code(), kWaiting);
  EXPECT_EQ(Pull(1).status().message(), "worker/2");

  Seal({2});
  EXPECT_EQ(ValueIn(1), 3);
  Seal({0, 1, 2}, /*step=*/1);
  EXPECT_EQ(ValueIn(2), 13);
  EXPECT_EQ(partition_.step_buffer().bytes(), 0);
}

// In the order of arrival, the large two would cancel first and leave 1.
TEST_F(PartitionTest, AddsPushesInTheOrderOfTheRanks) {
  Send(2, ops::Push{}, -1e30F);
  Send(1, ops::Push{}, 1e30F);
  Send(0, ops::Push{}, 1);
  Seal({2, 1, 0});
  EXPECT_EQ(ValueIn(1), 0);
}

TEST_F(PartitionTest, AppliesTheLowestRanksEditBeforeThePushes) {
  Send(2, ops::Push{}, 1);
  Send(0, ops::Edit{}, 10);
  Send(1, ops::Edit{}, 20);
  Seal({0, 1, 2});
  EXPECT_EQ(ValueIn(1), 11);
}

TEST_F(PartitionTest, DoesNotApplyARetractedWrite) {
  const Op retracted = Send(0, ops::Push{}, 1);
  Send(0, ops::Push{}, 2);
  Send(1, ops::Push{}, 4);
  ASSERT_EQ(Send(1, ops::Push{}, 8).sequence, retracted.sequence);
  Write(0, {.kind = ops::Retract{}, .chunk = retracted.sequence});
  Seal({0, 1, 2});
  EXPECT_EQ(ValueIn(1), 14);
  EXPECT_EQ(partition_.step_buffer().bytes(), 0);
}

TEST_F(PartitionTest, AnswersAMeasureInTheHighestStep) {
  Send(0, ops::Push{}, 1);
  const NormRequest request{.order = 2, .extra = 3};
  const Op measure = Write(0, {.kind = ops::Measure{},
                               .step = UINT64_MAX,
                               .payload = Buffer::Copy(std::as_bytes(std::span(&request, 1)))});
  EXPECT_EQ(partition_.Answer(measure).value().as<double>().front(), 9);
}

TEST_F(PartitionTest, RefusesUnknownKinds) {
  const Op read = Numbered(0, {.kind = ops::Unknown{static_cast<fb::OpKind>(15)}});
  EXPECT_EQ(partition_.Answer(read).status().message(), "a read is of an unknown kind");
  const Op write = Numbered(0, {.kind = ops::Unknown{static_cast<fb::OpKind>(200)}});
  EXPECT_EQ(partition_.Apply(write).message(), "a write is of an unknown kind");
  EXPECT_FALSE(partition_.LoadStaged(write).ok());
  Send(0, ops::Push{}, 1);  // The refused write has used up its sequence number.
}

}  // namespace
}  // namespace gradwire::ps
