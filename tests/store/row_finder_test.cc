#include "store/row_finder.h"

#include <gtest/gtest.h>

#include <map>

#include "store/helpers.h"

namespace gradwire::store {
namespace {

// Whatever happens between a look-up and its use, or between a pull and the push that recalls it,
// the values are those of a plain map.
TEST(RowFinderTest, RowsThatWereFoundEarlierAreNeverWrong) {
  std::mt19937_64 random(1);
  const auto pool = NewPagePool();
  const OptimizerRegistry none;
  const auto create = [&] {
    return Shard::Create(Spec::Sparse("sums", {.dim = 1}), 1, none, pool).value();
  };
  std::unique_ptr<Shard> shard = create();
  std::map<uint64_t, float> model;
  std::vector<std::unique_ptr<Snapshot>> snapshots(2);
  const auto disturb = [&] {
    const uint64_t key = random() % 2000;
    const uint64_t choice = random() % 200;
    if (choice == 0) {
      shard.reset();  // The new shard is likely to get its address.
      shard = create();
      model.clear();
    } else if (choice < 40) {
      shard->Erase({&key, 1});
      model.erase(key);
    } else if (choice < 100) {
      ASSERT_TRUE(shard->Push({&key, 1}, Floats{1}, 0).ok());
      model[key] += 1;
    } else if (choice < 110) {
      snapshots[random() % 2] = shard->TakeSnapshot();
    }
  };

  std::vector<KeyList> batches(5, KeyList(300));
  for (KeyList& keys : batches) std::ranges::generate(keys, [&] { return random() % 2000; });
  RowFinder finder;
  RecentRows recent;
  for (int round = 0; round < 3000; ++round) {
    const KeyList& keys = batches[random() % batches.size()];
    const bool pulls = random() % 2 == 0;
    const RowStore& store = *shard->row_store();
    finder.Clear();
    const FoundRows found = pulls ? finder.Add(store, keys) : recent.Recall(store, keys, finder);
    finder.Finish();
    if (pulls) recent.Remember(keys, found);
    disturb();
    Floats values(keys.size(), 1);
    if (pulls) {
      shard->Pull(keys, values, found);
      for (size_t i = 0; i < keys.size(); ++i) ASSERT_EQ(values[i], model[keys[i]]) << round;
    } else {
      ASSERT_TRUE(shard->Push(keys, values, 0, found).ok());
      for (const uint64_t key : keys) model[key] += 1;
    }
  }
}

}  // namespace
}  // namespace gradwire::store
