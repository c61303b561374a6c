#include "checkpoint/compact.h"
#include "checkpoint/fixture.h"

namespace gradwire::checkpoint {
namespace {

std::string Entry(int number) { return PathIn("run", EntryName(number)); }

class Chain : public testing::Test {
 protected:
  // Takes a step, and saves to "run".
  void Save(bool incremental, int keep = 0) {
    job_.Step();
    ASSERT_TRUE(job_.Save(disk_, "run", keep, incremental).ok());
  }
  std::vector<uint32_t> Numbers() {
    const Series series = ListSeries(disk_, "run").value();
    return {series.rbegin(), series.rend()};
  }
  void MoveFolder(const std::string& from, const std::string& to) {
    ASSERT_TRUE(disk_.MakeFolder(to).ok());
    for (const std::string& name : disk_.List(from).value())
      ASSERT_TRUE(disk_.Rename(PathIn(from, name), PathIn(to, name)).ok());
    ASSERT_TRUE(disk_.Remove(from).ok());
  }

  MemoryDisk disk_;
  Job job_ = Job::Mixed();
};

TEST(RandomChain, ReadsAsTheTablesWereAtEachSaveToAnyFolder) {
  const std::vector<Spec> specs = {
      Spec::Sparse("plain", {.dim = 2, .optimizer = Adam{}}),
      Spec::Dense("dense", {.size = 3100, .optimizer = Adagrad{}}),
      Spec::Sparse("admitted", {.admit_after = 3, .evict_idle_steps = 4}),
      Spec::Sparse("capped", {.admit_after = 2, .max_bytes = 3000, .evict_at_cap = true}),
      Spec::Sparse("timed", {.dim = 3,
                             .admit_after = 2,
                             .evict_idle_time = std::chrono::milliseconds(35),
                             .storage = FloatType::kFloat16}),
      Spec::Sparse("used", {.dim = 40,
                            .max_bytes = 4000,
                            .evict_by = EvictBy::kFrequency,
                            .storage = FloatType::kBFloat16})};
  for (uint64_t seed = 1; seed <= 10; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    MemoryDisk disk;
    Job job(specs, 1 + (seed % 3));
    size_t changed_tables = 0;
    for (int save = 0; save < 25; ++save) {
      job.Step();
      for (uint64_t left = random() % 250; left > 0; --left) {
        const size_t table = std::array{0, 2, 3, 4, 5}[random() % 5];
        random() % 6 == 0 ? job.Erase(table, random() % 90) : job.Push(table, random() % 90);
      }
      job.Expire();
      const std::string folder = StrCat("run-", random() % 3);
      ASSERT_TRUE(job.Save(disk, folder, 1, random() % 8 != 0).ok());
      ASSERT_TRUE(Restore(disk, folder).value() == job.Contents()) << save;
      if (save % 5 == 4) {
        ASSERT_TRUE(Compact(disk, OpenCheckpoint(disk, folder).value(), folder).ok());
        ASSERT_TRUE(Restore(disk, folder).value() == job.Contents()) << save;
      }
      changed_tables += OpenCheckpoint(disk, folder)->manifest.shards[0].changes.size();
    }
    EXPECT_GT(changed_tables, 40);
  }
}

TEST(RandomChain, HoldsOnlyTheRowsThatChanged) {
  MemoryDisk disk;
  Job job({Spec::Sparse("rows", {.dim = 4})}, 1);
  for (uint64_t key = 0; key < 5000; ++key) job.Push(0, key);
  ASSERT_TRUE(job.SaveChanges(disk, "run").ok());
  for (const uint64_t key : {7, 7, 4000, 9000, 9001}) job.Push(0, key);
  for (const uint64_t key : {8, 9001, 12345}) job.Erase(0, key);
  ASSERT_TRUE(job.SaveChanges(disk, "run").ok());
  const ShardFile file = OpenCheckpoint(disk, "run")->manifest.shards[0];
  EXPECT_EQ(file.rows.at("rows"), 3);
  EXPECT_EQ(file.TotalRows("rows"), 5000);
}

TEST_F(Chain, PruningSparesWhatAKeptCheckpointNeeds) {
  for (const bool incremental : {false, true, true, false}) Save(incremental, 2);
  EXPECT_THAT(Numbers(), ElementsAre(1, 2, 3, 4));
  Save(true, 2);
  EXPECT_THAT(Numbers(), ElementsAre(4, 5));
}

TEST_F(Chain, ARenamedLinkKeepsItsBasesAndIsFoundAsOne) {
  for (const bool incremental : {false, true}) Save(incremental);
  const Rows best = job_.Contents();
  Save(true);
  MoveFolder(Entry(2), "run/best");
  EXPECT_EQ(Restore(disk_, "run").value(), job_.Contents());
  Save(false, 1);
  EXPECT_THAT(Numbers(), ElementsAre(1, 4));
  EXPECT_EQ(Restore(disk_, "run/best").value(), best);
}

TEST_F(Chain, AMissingOrForeignLinkIsRefusedByName) {
  for (const bool incremental : {false, true, true}) Save(incremental);
  ASSERT_TRUE(disk_.Remove(Entry(1)).ok());
  const Status missing = Restore(disk_, "run").status();
  EXPECT_EQ(missing.code(), Code::kDataLoss);
  EXPECT_THAT(missing.message(), HasSubstr(Entry(1) + ", which is missing"));

  Job other = Job::Mixed();
  other.lineage = {{.run = 2}};
  ASSERT_TRUE(other.Save(disk_, "other").ok());
  MoveFolder(PathIn("other", EntryName(1)), Entry(1));
  EXPECT_THAT(Restore(disk_, "run").status().message(), HasSubstr("is now another checkpoint"));
}

TEST_F(Chain, NothingIsCommittedOnABaseThatLacksAFile) {
  for (const bool incremental : {false, true}) Save(incremental);
  ASSERT_TRUE(disk_.Remove(PathIn(Entry(1), ShardFileName(1))).ok());
  EXPECT_THAT(Restore(disk_, "run").status().message(),
              HasSubstr(PathIn(Entry(1), ShardFileName(1))));
  EXPECT_EQ(job_.SaveChanges(disk_, "run").code(), Code::kUnavailable);
}

TEST_F(Chain, ACompactedCopyStandsAloneAndHidesNoLaterSave) {
  for (const bool incremental : {false, true}) Save(incremental);
  job_.Erase(0, 1);
  Save(true);
  const Rows rows = job_.Contents();
  const Checkpoint chain = OpenCheckpoint(disk_, "run").value();
  Save(true);
  EXPECT_EQ(Compact(disk_, chain, "run").value().folder, Entry(5));
  EXPECT_EQ(OpenCheckpoint(disk_, "run").value().folder, Entry(4));
  Save(false, 1);
  EXPECT_THAT(Numbers(), ElementsAre(5, 6));
  EXPECT_EQ(Restore(disk_, Entry(5)).value(), rows);
  EXPECT_EQ(OpenCheckpoint(disk_, Entry(5))->manifest.worker_states, chain.manifest.worker_states);
}

TEST_F(Chain, ItGrowsOnlyWhileThatSavesMoreThanItCosts) {
  ps::Chains chains;
  const ps::Chains::Sizes sizes{.whole = 1000, .incremental = 200};
  EXPECT_FALSE(chains.IsWorthExtending("run", sizes));
  uint32_t links = 0;
  do {
    ++links;
    chains.NoteSaved("run", Entry(static_cast<int>(links)),
                     {.lineage = {{1, links}}, .bases = chains.BasesIn("run")}, sizes);
  } while (chains.IsWorthExtending("run", sizes));
  EXPECT_EQ(links, 4);
}

}  // namespace
}  // namespace gradwire::checkpoint
