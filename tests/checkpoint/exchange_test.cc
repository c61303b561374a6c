#include "checkpoint/exchange.h"

#include "checkpoint/fixture.h"
#include "checkpoint/safetensors.h"

namespace gradwire::checkpoint {
namespace {

TEST(Exchange, ImportReversesExport) {
  MemoryDisk disk;
  Job job = Job::Mixed();
  job.Step();
  job.Step();
  ASSERT_TRUE(job.Save(disk, "run").ok());
  const Checkpoint saved = OpenCheckpoint(disk, "run").value();
  ASSERT_TRUE(Export(disk, saved, "model").ok());
  disk.Crash();
  const Checkpoint imported = Import(disk, "model", "copy").value();
  disk.Crash();

  Rows expected;
  for (const auto& [key, row] : job.Contents()) {
    if (!std::get<0>(row).empty()) std::get<0>(expected[key]) = std::get<0>(row);
  }
  std::get<0>(expected[{"layer.0", 2}]) =
      store::Pulled(*store::NewShard(saved.manifest.tables[1].spec), {2});
  EXPECT_EQ(Restore(disk, "copy").value(), expected);
  ASSERT_EQ(imported.manifest.tables.size(), 3);
  EXPECT_TRUE(OpenCheckpoint(disk, "copy").value().manifest.tables[0].values_only);
  EXPECT_EQ(TensorFile::Open(disk, "model").value().tensors.size(), 5);
}

TEST(Exchange, AFailedExportLeavesTheOldFile) {
  MemoryDisk disk;
  Job job = Job::Mixed();
  job.Step();
  ASSERT_TRUE(job.Save(disk, "run").ok());
  Put(disk, "model", "old");
  disk.FailAfter(3);
  EXPECT_FALSE(Export(disk, OpenCheckpoint(disk, "run").value(), "model").ok());
  EXPECT_EQ(Get(disk, "model"), "old");
  EXPECT_THAT(disk.List(".").value(), ElementsAre("model", "run"));
}

TEST(Exchange, ImportRefusesABadHeaderBeforeItWritesAnything) {
  const auto error = [](const std::string& header, size_t data_bytes) {
    MemoryDisk disk;
    const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
    Put(disk, "in",
        std::string(length.begin(), length.end()) + header +
            std::string("\1").append(64, '\0').substr(0, data_bytes));
    const Status status = Import(disk, "in", "out").status();
    EXPECT_EQ(disk.List("out").ok(), status.ok());
    return status.ToString();
  };
  const std::string good = R"({"t.keys":{"dtype":"I64","shape":[2],"data_offsets":[0,16]},)"
                           R"("t.values":{"dtype":"F32","shape":[2,3],"data_offsets":[16,40]}})";
  EXPECT_EQ(error(good, 40), "ok");
  EXPECT_THAT(error(good, 39), HasSubstr("take 40 bytes, and it has 39"));
  EXPECT_THAT(error("{}", 0), HasSubstr("holds no tensors"));
  EXPECT_THAT(error("[1]", 0), HasSubstr("not a safetensors file"));
  const auto with = [&](const std::string& from, const std::string& to) {
    return error(Replaced(good, from, to), 40);
  };
  EXPECT_THAT(with("[2,3]", "[3,2]"), HasSubstr("a row for each key"));
  EXPECT_THAT(with("[2,3]", "[-2,-3]"), HasSubstr("not a safetensors file"));
  EXPECT_THAT(with("[2,3]", "[2,9223372036854775811]"), HasSubstr("disagree"));
  EXPECT_THAT(with("[16,40]", "[8,32]"), HasSubstr("overlap"));
  EXPECT_THAT(with("I64", "F64"), HasSubstr("must be integers"));
  EXPECT_THAT(with("F32", "I32"), HasSubstr("holds integers"));
  EXPECT_THAT(with("F32", "BOOL"), HasSubstr("has dtype \"BOOL\""));
  EXPECT_THAT(with("t.keys", "bias"), HasSubstr("holds integers"));
  EXPECT_THAT(with("t.keys", "a.keys"), HasSubstr("has no \"a.values\""));
  EXPECT_THAT(with("t.keys", "u.keys"), HasSubstr("has no \"u.values\""));
  EXPECT_THAT(with(R"(t.keys":{"dtype":"I64)", R"(t":{"dtype":"F64)"), HasSubstr("same table"));
}

TEST(Exchange, AnImportThatFillsTheDiskLeavesNoDraft) {
  MemoryDisk disk;
  Job job = Job::Mixed();
  ASSERT_TRUE(job.Save(disk, "run").ok());
  ASSERT_TRUE(Export(disk, OpenCheckpoint(disk, "run").value(), "model").ok());
  disk.SetCapacity(disk.bytes_written() + 1000);
  EXPECT_THAT(Import(disk, "model", "out").status().message(), HasSubstr("No space"));
  EXPECT_THAT(disk.List("out").value(), ElementsAre());
}

}  // namespace
}  // namespace gradwire::checkpoint
