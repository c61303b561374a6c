#include "store/helpers.h"

namespace gradwire::store {
namespace {

TEST(DenseShard, SharedValuesSurviveEveryKindOfWrite) {
  const auto shard = NewShard(Spec::Dense("w", {.size = 1026, .init = Constant{1}}));
  const KeyList last = {1};
  std::vector<Buffer> held = {shard->Share(last)};
  EXPECT_EQ(shard->bytes(), 0);
  const Floats floats = {10, 20};
  const auto hold_after = [&](const Status& written) {
    EXPECT_TRUE(written.ok());
    held.push_back(shard->Share(last));
  };
  hold_after(shard->Push(last, floats, 0));
  hold_after(shard->Add(last, floats, 0));
  hold_after(shard->Push(last, floats, 0));
  hold_after(shard->Set(last, floats, 0));
  Floats seconds;
  for (const Buffer& buffer : held) seconds.push_back(buffer.as<float>()[1]);
  EXPECT_THAT(seconds, ElementsAre(1, 21, 41, 61, 20));

  const std::byte* place = held.back().data();
  held.clear();
  ASSERT_TRUE(shard->Push(last, Floats{1, 1}, 0).ok());
  EXPECT_EQ(shard->Share(last).data(), place);
}

TEST(DenseShard, ASnapshotKeepsValuesAndState) {
  const auto shard = NewShard(Spec::Dense("w", {.size = 1026, .optimizer = Adam{}}));
  ASSERT_TRUE(shard->Push(KeyList{1}, Floats{1, -2}, 0).ok());
  const auto snapshot = shard->TakeSnapshot();
  ASSERT_TRUE(shard->Push(KeyList{1}, Floats{3, 4}, 1).ok());
  const auto copy = Restored(*snapshot);
  ASSERT_TRUE(copy->Push(KeyList{1}, Floats{3, 4}, 1).ok());
  EXPECT_EQ(Pulled(*copy, {1}), Pulled(*shard, {1}));
  EXPECT_EQ(copy->rows(), 1);

  EXPECT_FALSE(copy->Load({{2}, Floats(1024), Floats(2049)}).ok());
  EXPECT_FALSE(copy->Load({{1}, Floats(1024), Floats(2049)}).ok());
  EXPECT_FALSE(copy->Load({{1}, Floats(2)}).ok());
  EXPECT_FALSE(copy->LoadValues({{2}, Floats(1024)}).ok());
  EXPECT_FALSE(copy->LoadValues({{1}, Floats(1024)}).ok());
}

}  // namespace
}  // namespace gradwire::store
