#include "checkpoint/fixture.h"

namespace gradwire::checkpoint {
namespace {

class Damage : public testing::Test {
 protected:
  void SetUp() override {
    Job job = Job::Mixed();
    job.Step();
    ASSERT_TRUE(job.Save(disk_, "run").ok());
    job.Step();
    ASSERT_TRUE(job.Save(disk_, "run", 2).ok());
  }

  Status RestoreWith(const std::string& path, const std::string& bytes) {
    Put(disk_, path, bytes);
    return Restore(disk_, "run").status();
  }

  MemoryDisk disk_;
  const std::string manifest_ = "run/gradwire-checkpoint-000002/manifest.json";
  const std::string shard_ = "run/gradwire-checkpoint-000002/partition-0000.safetensors";
  const std::string worker_ = "run/gradwire-checkpoint-000002/worker-0002.safetensors";
};

TEST_F(Damage, AFlippedBitOrAnotherLengthIsRefusedByName) {
  for (const std::string& path : {manifest_, shard_, worker_}) {
    const std::string good = Get(disk_, path);
    for (size_t at = 0; at < good.size(); at += at < 1000 ? 3 : 97) {
      std::string flipped = good;
      flipped[at] = static_cast<char>(flipped[at] ^ (1 << (at % 8)));
      EXPECT_THAT(RestoreWith(path, flipped).message(), HasSubstr(path)) << at;
      EXPECT_THAT(RestoreWith(path, good.substr(0, at)).message(), HasSubstr(path)) << at;
    }
    EXPECT_EQ(RestoreWith(path, good + " ").code(), Code::kDataLoss);
    EXPECT_TRUE(RestoreWith(path, good).ok());
  }
}

TEST_F(Damage, AMissingFileIsNotTakenForNoCheckpoint) {
  ASSERT_TRUE(disk_.Remove(shard_).ok());
  const Status status = Restore(disk_, "run").status();
  EXPECT_EQ(status.code(), Code::kDataLoss);
  EXPECT_THAT(status.message(), HasSubstr(shard_ + " is missing"));
}

TEST_F(Damage, ANewerFormatAsksForANewerGradwire) {
  EXPECT_THAT(
      RestoreWith(shard_, Replaced(Get(disk_, shard_), "version\":\"5", "version\":\"6")).message(),
      HasSubstr(shard_ + " has format version \"6\""));
  EXPECT_THAT(
      RestoreWith(manifest_, Replaced(Get(disk_, manifest_), "version\": 5", "version\": 6"))
          .message(),
      HasSubstr(manifest_ + " has format version 6"));
}

TEST_F(Damage, AManifestWithAGoodChecksumMustStillMakeSense) {
  const Manifest good = OpenCheckpoint(disk_, "run").value().manifest;
  const auto error = [&](auto change) {
    Manifest manifest = good;
    change(manifest);
    return RestoreWith(manifest_, EncodeManifest(manifest)).ToString();
  };
  EXPECT_THAT(error([](Manifest& m) { m.shards[0].name = "../other"; }),
              HasSubstr("not the file of"));
  EXPECT_THAT(error([](Manifest& m) { m.shards[1] = m.shards[0]; }), HasSubstr("twice"));
  EXPECT_THAT(error([](Manifest& m) { m.shards[0].rows["layer.0"] = UINT64_MAX; }),
              HasSubstr("layer.0.keys"));
  EXPECT_THAT(error([](Manifest& m) { m.tables[0].spec.options.dim = 4; }), HasSubstr("é.values"));
  EXPECT_THAT(error([](Manifest& m) { m.tables[1].spec.dense_size = 2000; }),
              HasSubstr("layer.0.keys"));
  EXPECT_THAT(RestoreWith(manifest_, std::string(100000, '[')).message(),
              HasSubstr("nests deeper"));
}

}  // namespace
}  // namespace gradwire::checkpoint
