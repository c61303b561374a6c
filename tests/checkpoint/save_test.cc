#include "checkpoint/fixture.h"

namespace gradwire::checkpoint {
namespace {

TEST(Save, KeepsRowsStateAndTheManifest) {
  MemoryDisk disk;
  Job job = Job::Mixed();
  job.Step();
  job.Step();
  ASSERT_TRUE(job.Save(disk, "runs/one/").ok());
  disk.Crash();
  EXPECT_EQ(Restore(disk, "runs/one").value(), job.Contents());

  const Checkpoint checkpoint = OpenCheckpoint(disk, "runs/one").value();
  EXPECT_EQ(checkpoint.folder, "runs/one/gradwire-checkpoint-000001");
  EXPECT_EQ(OpenCheckpoint(disk, checkpoint.folder).value().manifest.step, 2);
  EXPECT_THAT(checkpoint.manifest.worker_states,
              ElementsAre(std::string("\0\xff", 2), "", "cursor 2"));
  EXPECT_EQ(checkpoint.manifest.tables.at(0).spec.options.admit_after, 2);
  EXPECT_EQ(checkpoint.manifest.tables.at(2).settings.learning_rate(), 0.1);
}

TEST(Save, KeepsTheLineageAndWhatEachWorkerDid) {
  const Manifest saved{.step = 9,
                       .lineage = {{UINT64_MAX, UINT64_MAX}, {7, 0}},
                       .worker_steps = {9, 8},
                       .worker_ids = {"", std::string("a\0\xff\"", 4)},
                       .incomplete_steps = {3}};
  const Manifest read = DecodeManifest(EncodeManifest(saved), "").value();
  EXPECT_EQ(read.lineage, saved.lineage);
  EXPECT_EQ(read.worker_steps, saved.worker_steps);
  EXPECT_EQ(read.worker_ids, saved.worker_ids);
  EXPECT_EQ(read.incomplete_steps, saved.incomplete_steps);
}

TEST(Save, StreamsATableOfManyBatches) {
  MemoryDisk disk;
  Job job({Spec::Sparse("wide", {.dim = 300, .optimizer = Adagrad{}})}, 1);
  for (uint64_t key = 0; key < 1500; ++key) job.Push(0, key);
  ASSERT_TRUE(job.Save(disk, "run").ok());
  EXPECT_TRUE(Restore(disk, "run").value() == job.Contents());
}

enum class Aftermath : uint8_t { kGoesOn, kCrashes, kCrashesWithFoldersWritten };

// The parameters say what follows the failure, and whether the save is incremental.
class FailingDisk : public testing::TestWithParam<std::tuple<Aftermath, bool>> {};
INSTANTIATE_TEST_SUITE_P(All, FailingDisk,
                         testing::Combine(testing::Values(Aftermath::kGoesOn, Aftermath::kCrashes,
                                                          Aftermath::kCrashesWithFoldersWritten),
                                          testing::Bool()),
                         [](const auto& param_info) { return std::to_string(param_info.index); });

TEST_P(FailingDisk, AnyFailedOperationLeavesAWholeCheckpoint) {
  const auto [aftermath, incremental] = GetParam();
  uint64_t successes = 0;
  for (bool reached = true; reached; ++successes) {
    SCOPED_TRACE(successes);
    MemoryDisk disk;
    Job job = Job::Mixed();
    // The failing save has a chain of two to prune, and is built on another if it is incremental.
    for (const bool extends : {false, true, false, true}) {
      job.Step();
      ASSERT_TRUE(job.Save(disk, "run", 0, extends).ok());
    }
    const Rows old_rows = job.Contents();
    job.Step();
    for (const uint64_t key : {1, 2, 3}) job.Erase(0, key);
    const uint64_t before = disk.operations();
    disk.FailAfter(successes, aftermath == Aftermath::kGoesOn ? 1 : UINT64_MAX);
    const Status saved = job.Save(disk, "run", 1, incremental);
    reached = disk.operations() > before + successes;
    disk.FailAfter(0, 0);
    if (aftermath == Aftermath::kCrashes) disk.Crash();
    if (aftermath == Aftermath::kCrashesWithFoldersWritten)
      disk.Crash(MemoryDisk::Folders::kAsTheyAre);

    const Rows rows = Restore(disk, "run").value();
    EXPECT_TRUE(rows == job.Contents() || (!saved.ok() && rows == old_rows)) << saved;
    for (const std::string& name : disk.List("run").value()) {
      if (name.starts_with(".bid-")) continue;  // The next save removes it, as is checked below.
      EXPECT_THAT(Restore(disk, "run/" + name).status().code(),
                  testing::AnyOf(Code::kOk, Code::kNotFound));
    }
    // The next save also has the changes that the failed one was to hold.
    job.Push(0, 5);
    ASSERT_TRUE(job.Save(disk, "run", 1, incremental).ok());
    EXPECT_TRUE(Restore(disk, "run").value() == job.Contents());
    EXPECT_EQ(OpenCheckpoint(disk, "run").value().links() >= 3, incremental);
    ASSERT_TRUE(job.Save(disk, "run").ok());
    // A folder whose owner file was lost may stay, but it holds no data.
    const auto holds_data = [&](const std::string& name) {
      return disk.Open(StrCat("run/", name, "/", ShardFileName(0))).ok() ||
             disk.Open(StrCat("run/", name, "/", ShardFileName(1))).ok();
    };
    EXPECT_EQ(std::ranges::count_if(disk.List("run").value(), holds_data), 1);
    EXPECT_THAT(disk.List("run").value(), testing::Each(testing::Truly(NumberOfEntry)));
  }
  EXPECT_GT(successes, 40);
}

TEST(Save, AFullDiskKeepsTheLastCheckpointAndDraftsDoNotPileUp) {
  MemoryDisk disk;
  Job job = Job::Mixed();
  job.Step();
  ASSERT_TRUE(job.Save(disk, "run").ok());
  const Rows saved = job.Contents();
  job.Step();
  disk.SetCapacity(30000);
  for (int i = 0; i < 3; ++i) EXPECT_THAT(job.Save(disk, "run").message(), HasSubstr("No space"));
  EXPECT_EQ(Restore(disk, "run").value(), saved);
  EXPECT_THAT(disk.List("run").value(),
              ElementsAre("gradwire-checkpoint-000001", "gradwire-checkpoint-000004"));
}

TEST(Save, KeepsTheLastFewAndEverythingOfTheUsers) {
  MemoryDisk disk;
  Job job = Job::Mixed();
  ASSERT_TRUE(job.Save(disk, "run", 2).ok());
  Put(disk, "run/gradwire-checkpoint-000001/notes.txt", "mine");
  Put(disk, "run/manifest.json", "mine");
  ASSERT_TRUE(disk.MakeFolder("run/checkpoint-500").ok());
  ASSERT_TRUE(disk.MakeFolder("run/gradwire-checkpoint-000001-best").ok());
  for (int i = 0; i < 4; ++i) ASSERT_TRUE(job.Save(disk, "run", 2).ok());
  EXPECT_THAT(
      disk.List("run").value(),
      ElementsAre("checkpoint-500", "gradwire-checkpoint-000001", "gradwire-checkpoint-000001-best",
                  "gradwire-checkpoint-000004", "gradwire-checkpoint-000005", "manifest.json"));
  EXPECT_THAT(disk.List("run/gradwire-checkpoint-000001").value(), ElementsAre("notes.txt"));
  EXPECT_EQ(OpenCheckpoint(disk, "run").value().folder, "run/gradwire-checkpoint-000005");
}

TEST(Save, SaysWhenTheFolderIsNotShared) {
  MemoryDisk scheduler;
  MemoryDisk server;
  const Job job = Job::Mixed();
  const std::string draft = BeginCheckpoint(scheduler, "run", job.lineage).value();
  EXPECT_THAT(job.Write(server, draft).status().message(), HasSubstr("not shared"));
  ASSERT_TRUE(server.MakeFolder(draft).ok());
  EXPECT_THAT(
      CommitCheckpoint(scheduler, draft, job.Write(server, draft).value(), 1).status().message(),
      HasSubstr("not shared"));
  EXPECT_EQ(OpenCheckpoint(scheduler, "run").status().code(), Code::kNotFound);
  EXPECT_EQ(OpenCheckpoint(scheduler, "elsewhere").status().code(), Code::kNotFound);
}

TEST(Save, NeverCommitsAManifestThatCannotBeRead) {
  MemoryDisk disk;
  Job job = Job::Mixed();
  job.Step();
  const std::string draft = BeginCheckpoint(disk, "run", job.lineage).value();
  Manifest manifest = job.Write(disk, draft).value();
  manifest.tables.clear();
  EXPECT_THAT(CommitCheckpoint(disk, draft, manifest, 1).status().message(),
              HasSubstr("unlisted table"));
  EXPECT_EQ(OpenCheckpoint(disk, "run").status().code(), Code::kNotFound);
}

}  // namespace
}  // namespace gradwire::checkpoint
