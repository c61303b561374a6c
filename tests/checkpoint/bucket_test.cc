#include "checkpoint/compact.h"
#include "checkpoint/exchange.h"
#include "checkpoint/fixture.h"
#include "support/bucket_mount.h"

namespace gradwire::checkpoint {
namespace {

class OnABucket : public testing::Test {
 protected:
  Bucket bucket_;
  BucketMount scheduler_{bucket_, "scheduler"};
  BucketMount other_{bucket_, "another host"};
  Job job_ = Job::Mixed();
};

TEST_F(OnABucket, ChainsAreSavedPrunedAndReadOnAnotherHost) {
  for (const bool incremental : {false, true, true, false, true}) {
    job_.Step();
    ASSERT_TRUE(job_.Save(scheduler_, "/jobs/run", 1, incremental).ok());
    EXPECT_EQ(Restore(other_, "/jobs/run").value(), job_.Contents());
  }
  EXPECT_THAT(other_.List("/jobs/run").value(), ElementsAre(EntryName(4), EntryName(5)));
}

TEST_F(OnABucket, AServerOnAnotherHostSeesTheDraft) {
  job_.Step();
  const std::string draft = BeginCheckpoint(scheduler_, "/run", job_.lineage).value();
  ASSERT_TRUE(CommitCheckpoint(scheduler_, draft, job_.Write(other_, draft).value(), 1).ok());
  EXPECT_EQ(Restore(other_, "/run").value(), job_.Contents());
}

TEST_F(OnABucket, AChainIsCompactedExportedAndImported) {
  for (const bool incremental : {false, true}) {
    job_.Step();
    ASSERT_TRUE(job_.Save(scheduler_, "/run", 1, incremental).ok());
  }
  const Checkpoint chain = OpenCheckpoint(other_, "/run").value();
  ASSERT_TRUE(Compact(other_, chain, "/whole").ok());
  EXPECT_EQ(Restore(scheduler_, "/whole").value(), job_.Contents());
  ASSERT_TRUE(Export(other_, chain, "/model.safetensors").ok());
  EXPECT_TRUE(Import(scheduler_, "/model.safetensors", "/imported").ok());
  EXPECT_THAT(scheduler_.List("/").value(),
              ElementsAre("imported", "model.safetensors", "run", "whole"));
}

TEST_F(OnABucket, AManifestThatIsSeenInPartIsADraftUntilItsMarkGoes) {
  job_.Step();
  ASSERT_TRUE(job_.Save(scheduler_, "/run").ok());
  const Rows saved = job_.Contents();
  job_.Step();
  const std::string draft = BeginCheckpoint(scheduler_, "/run", {{{1, 2}}}).value();
  const std::string text = EncodeManifest(job_.Write(other_, draft).value());
  for (const size_t length : {size_t{0}, size_t{1}, text.size() / 2}) {
    bucket_[PathIn(draft, kManifestName)] = text.substr(0, length);
    EXPECT_EQ(Restore(other_, "/run").value(), saved);
  }
  bucket_.erase(PathIn(draft, Listing::Of(other_, draft)->draft_mark().value_or("")));
  EXPECT_EQ(Restore(other_, "/run").status().code(), Code::kDataLoss);
}

}  // namespace
}  // namespace gradwire::checkpoint
