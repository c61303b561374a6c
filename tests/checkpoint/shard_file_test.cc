#include "checkpoint/fixture.h"
#include "store/stamp.h"

namespace gradwire::checkpoint {
namespace {

// Writes the shard's file, and loads it into a new shard.
std::unique_ptr<store::Shard> ThroughAFile(store::Shard& shard) {
  MemoryDisk disk;
  EXPECT_TRUE(disk.MakeFolder("saved").ok());
  const auto snapshot = shard.TakeSnapshot();
  const TableToWrite table{snapshot.get()};
  const Checkpoint checkpoint{"saved",
                              {.tables = {{.spec = shard.spec()}},
                               .shards = {WriteShard(disk, "saved", 0, {&table, 1}).value()}}};
  auto copy = store::NewShard(shard.spec());
  const auto load = [&](const SavedTable&, const RowBatch& rows) { return copy->Load(rows); };
  EXPECT_TRUE(ReadShards(disk, checkpoint, load).ok());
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
