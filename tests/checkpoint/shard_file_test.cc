#include "checkpoint/fixture.h"
#include "store/stamp.h"

namespace gradwire::checkpoint {
namespace {

// Writes the shard's file, and loads it into a new shard.
std::unique_ptr<store::Shard> ThroughAFile(store::Shard& shard) {
  MemoryDisk disk;
  EXPECT_TRUE(disk.MakeFolder("saved").ok());
  const auto snapshot = shard.TakeSnapshot();
  const ShardFile file = WriteShard(disk, "saved", 0, {&snapshot, 1}).value();
  Checkpoint checkpoint{.folder = "saved"};
  checkpoint.manifest.tables.push_back({.spec = shard.spec()});
  auto copy = store::NewShard(shard.spec());
  ShardReader reader = ShardReader::Open(disk, checkpoint, file).value();
  while (const auto batch = reader.Next().value()) {
    EXPECT_EQ(batch->table, checkpoint.manifest.tables.data());
    EXPECT_TRUE(copy->Load(batch->rows).ok());
  }
  EXPECT_FALSE(reader.Next().value().has_value());
  return copy;
}

TEST(ShardFile, KeepsTheOrderOfWritesWithinAStep) {
  const auto shard = store::NewShard({.admit_after = 2, .max_bytes = 2000, .evict_at_cap = true});
  auto copy = store::NewShard(shard->spec());
  std::mt19937_64 random(1);
  for (uint64_t i = 0; i < 1000; ++i) {
    if (i % 70 == 69) copy = ThroughAFile(*shard);
    const store::KeyList keys = {random() % 50};
    ASSERT_TRUE(shard->Push(keys, Floats{1}, i / 300).ok());
    ASSERT_TRUE(copy->Push(keys, Floats{1}, i / 300).ok());
    ASSERT_EQ(copy->Scan(0).keys, shard->Scan(0).keys) << i;
  }
  EXPECT_EQ(shard->rows(), 23);
}

TEST(ShardFile, StepsWithNoTicksAreReadAsTheStartOfThoseSteps) {
  const auto shard = store::NewShard({.evict_idle_steps = 5});
  ASSERT_TRUE(shard->Push(store::KeyList{1}, Floats{1}, 7).ok());
  uint64_t cursor = 0;
  const auto batch = ThroughAFile(*shard)->TakeSnapshot()->Next(cursor);
  EXPECT_THAT(batch.value_or(RowBatch{}).stamps, ElementsAre(store::StampOf(7)));
}

}  // namespace
}  // namespace gradwire::checkpoint
