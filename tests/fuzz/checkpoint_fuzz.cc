// Manifests and safetensors files. Lengths and checksums are corrected, to get past their checks.

#include <fmt/format.h>

#include <array>
#include <deque>

#include "base/hash.h"
#include "checkpoint/exchange.h"
#include "checkpoint/folder.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/shard_file.h"
#include "checkpoint/worker_file.h"
#include "fuzz/records.h"
#include "fuzz/specs.h"
#include "partition/snapshots.h"
#include "support/memory_disk.h"
#include "support/read_shard.h"

namespace gradwire::fuzz {
namespace {

using checkpoint::Checkpoint;

constexpr const char* kShardPath = "saved/partition-0000.safetensors";

// A checkpoint of one partition.
struct Sample {
  checkpoint::Manifest manifest{.step = 1,
                                .partitions = 1,
                                .worker_states = {"", "\xff"},
                                .lineage = {{7, 2}, {5, 1}},
                                .worker_steps = {1, 0},
                                .worker_ids = {"", "\xff"},
                                .incomplete_steps = {1},
                                .worker_files = {{1, 2, 3}}};
  std::string shard;
};

// The first is whole, and the second is built on it.
using Samples = std::array<Sample, 2>;
using Shards = std::vector<std::unique_ptr<store::Shard>>;

void Fill(Sample& sample, const Shards& shards) {
  std::deque<ps::CapturedTable> captured;
  std::vector<checkpoint::TableToWrite> tables;
  for (const auto& shard : shards) {
    const auto& own =
        captured.emplace_back(ps::CapturedTable{shard->TakeSnapshot(), shard->ChangesSince(1)});
    tables.push_back({own.whole.get(), own.changes ? &*own.changes : nullptr});
    sample.manifest.tables.push_back({shard->spec()});
  }
  MemoryDisk disk;
  Expect(disk.MakeFolder("saved").ok());
  sample.manifest.shards = {checkpoint::WriteShard(disk, "saved", 0, tables).value()};
  sample.shard = ReadFile(disk, kShardPath, SIZE_MAX).value();
}

Samples MakeSamples() {
  const auto push = [](store::Shard& shard, uint64_t key) {
    Expect(shard.Push({&key, 1}, std::vector<float>(shard.spec().Width(key), 1), 1).ok());
  };
  Shards shards;
  for (const store::Spec& spec : SampleSpecs()) {
    shards.push_back(store::Shard::Create(spec, 1, {}, store::NewPagePool()).value());
    for (const uint64_t key : {0, 1, 0}) push(*shards.back(), key);
  }
  Samples samples;
  Fill(samples[0], shards);
  for (const auto& shard : shards) {
    shard->BeginPeriod(1, {});
    push(*shard, 1);
    if (!shard->spec().dense()) shard->Erase(std::array<uint64_t, 1>{0});
  }
  Fill(samples[1], shards);
  samples[1].manifest.bases = {{1, samples[0].manifest.lineage.front()}};
  return samples;
}

const Samples& TheSamples() {
  static const Samples samples = MakeSamples();
  return samples;
}

void PutShard(MemoryDisk& disk, std::string_view bytes) {
  disk.SetCapacity(1 << 17);  // A dense table may claim any size.
  Expect(disk.MakeFolder("saved").ok());
  Expect(disk.Create(kShardPath).value()->Append(std::as_bytes(std::span(bytes))).ok());
}

Status PutBase(Disk& disk) {
  const std::string folder = "/" + checkpoint::EntryName(1);
  const Sample& whole = TheSamples()[0];
  GW_RETURN_IF_ERROR(disk.MakeFolder(folder));
  GW_RETURN_IF_ERROR(WriteFile(disk, folder + "/manifest.json", EncodeManifest(whole.manifest)));
  return WriteFile(disk, folder + "/" + checkpoint::ShardFileName(0), whole.shard);
}

// Does what a restore and an export do.
bool ReadCheckpoint(Disk& disk, Checkpoint saved) {
  if (!saved.manifest.bases.empty() && !(PutBase(disk).ok() && ReadBases(disk, saved).ok()))
    return false;
  const auto load = [](const checkpoint::SavedTable& table, const store::RowBatch& batch) {
    const auto shard =
        store::Shard::Create(table.spec, 1, {}, store::NewPagePool(), table.settings);
    GW_RETURN_IF_ERROR(shard);
    return table.values_only ? (*shard)->LoadValues(batch) : (*shard)->Load(batch);
  };
  return ReadShards(disk, saved, load).ok() && Export(disk, saved, "exported").ok();
}

bool RunManifest(std::string_view rest) {
  const auto manifest = checkpoint::DecodeManifest(
      StrCat(R"({"checksum": ")", fmt::format("{:016x}", HashBytes(rest)), "\",\n", rest),
      "manifest.json");
  if (!manifest.ok()) return false;
  Expect(checkpoint::DecodeManifest(EncodeManifest(*manifest), "").ok(),
         "it cannot be saved again");
  MemoryDisk disk;
  PutShard(disk, TheSamples()[manifest->bases.empty() ? 0 : 1].shard);
  return ReadCheckpoint(disk, {"saved", *manifest});
}

// Each seed has one table, since most changes to a spec make the whole manifest invalid.
Inputs ManifestSeeds() {
  Inputs seeds;
  for (const Sample& sample : TheSamples()) {
    for (const checkpoint::SavedTable& table : sample.manifest.tables) {
      checkpoint::Manifest manifest = sample.manifest;
      manifest.tables = {table};
      const auto is_other = [&](const auto& entry) { return entry.first != table.spec.name; };
      std::erase_if(manifest.shards[0].rows, is_other);
      std::erase_if(manifest.shards[0].changes, is_other);
      const std::string text = EncodeManifest(manifest);
      seeds.push_back(text.substr(text.find('\n') + 1));
    }
  }
  return seeds;
}

// The records are the header and the data. The file is read as a shard and as a worker's, and
// imported.
bool RunSafetensors(std::string_view input) {
  Inputs parts = SplitRecords(input);
  parts.resize(2);
  const std::string file =
      parts[0].empty() ? parts[1] : BytesOf(uint64_t{parts[0].size()}) + parts[0] + parts[1];
  MemoryDisk disk;
  PutShard(disk, file);
  Checkpoint saved{"saved"};
  for (const Sample& sample : TheSamples()) {
    saved.manifest = sample.manifest;
    saved.manifest.shards[0].bytes = file.size();
    saved.manifest.shards[0].checksum = HashBytes(file);
    if (ReadCheckpoint(disk, saved)) return true;
  }
  const std::string as_worker = "saved/" + checkpoint::WorkerFileName(0);
  Expect(disk.Rename(kShardPath, as_worker).ok());
  if (ReadWorkerFile(disk, saved, {0, file.size(), HashBytes(file)}).ok()) return true;
  Expect(disk.Rename(as_worker, kShardPath).ok());
  const auto imported = checkpoint::Import(disk, kShardPath, "imported");
  return imported.ok() &&
         ReadCheckpoint(disk, checkpoint::OpenCheckpoint(disk, "imported").value());
}

Inputs SafetensorsSeeds() {
  Inputs seeds;
  for (const Sample& sample : TheSamples()) {
    std::string_view shard = sample.shard;
    const auto length = Take<uint64_t>(shard);
    seeds.push_back(
        JoinRecords({std::string(shard.substr(0, length)), std::string(shard.substr(length))}));
  }
  // These headers are as other programs write them, each with 8 bytes of values.
  for (const std::string_view values :
       {R"("F64","shape":[1])", R"("F32","shape":[1,2])", R"("BF16","shape":[1,4])"}) {
    seeds.push_back(
        JoinRecords({StrCat(R"({"__metadata__":{"format":"pt"},"t.values":{"dtype":)", values,
                            R"(,"data_offsets":[8,16]},"t.keys":{"dtype":"I64","shape":[1],)"
                            R"("data_offsets":[0,8]},"d.values":{"dtype":"F16","shape":[4],)"
                            R"("data_offsets":[16,24]}})"),
                     std::string(24, '\x01')}));
  }
  seeds.push_back(
      JoinRecords({R"({"t.keys":{"dtype":"I32","shape":[2],"data_offsets":[0,8]},)"
                   R"("t.values":{"dtype":"F16","shape":[2],"data_offsets":[8,12]},)"
                   R"("e.weight":{"dtype":"F16","shape":[2,1],"data_offsets":[12,16]}})",
                   "0123456789012345"}));
  seeds.push_back(JoinRecords(
      {R"({"__metadata__":{"d.kind":"dense","d.init":"{\"seed\":1,\"type\":\"zeros\"}"},)"
       R"("d.values":{"dtype":"F16","shape":[2,2],"data_offsets":[0,8]}})",
       "01234567"}));
  seeds.push_back(
      JoinRecords({R"({"part:a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]}})", "01"}));
  return seeds;
}

const Target kManifests("manifest", {RunManifest, ManifestSeeds});
const Target kSafetensors("safetensors", {RunSafetensors, SafetensorsSeeds, /*records=*/true});

}  // namespace
}  // namespace gradwire::fuzz
