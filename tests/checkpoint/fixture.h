#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <tuple>

#include "checkpoint/folder.h"
#include "checkpoint/shard_file.h"
#include "checkpoint/worker_file.h"
#include "coordinator/chains.h"
#include "partition/snapshots.h"
#include "store/helpers.h"
#include "support/memory_disk.h"
#include "support/read_shard.h"

namespace gradwire::checkpoint {

using store::Floats;
using store::RowBatch;
using store::Spec;
using testing::ElementsAre;
using testing::HasSubstr;

// By table and key: values, state, stamp, sightings, age and level of use.
using Row = std::tuple<Floats, Floats, std::vector<uint64_t>, std::vector<uint32_t>,
                       std::vector<uint64_t>, std::vector<uint64_t>>;
using Rows = std::map<std::pair<std::string, uint64_t>, Row>;

inline void Collect(const std::string& name, const RowBatch& batch, Rows& rows) {
  for (size_t i = 0; i < batch.keys.size(); ++i) {
    const auto share = [&]<typename T>(const std::vector<T>& all) {
      const size_t width = all.size() / batch.keys.size();
      return std::vector<T>(all.begin() + (i * width), all.begin() + ((i + 1) * width));
    };
    std::vector<uint64_t> use = share(batch.uses);
    for (uint64_t& level : use) level -= batch.clocks.use;
    const Row row{share(batch.values),    share(batch.state), share(batch.stamps),
                  share(batch.sightings), share(batch.ages),  use};
    EXPECT_TRUE(rows.emplace(std::pair(name, batch.keys[i]), row).second);
  }
}

// Tables over a few partitions, as servers would hold them.
class Job {
 public:
  Job(std::vector<Spec> specs, uint32_t partitions)
      : specs_(std::move(specs)), shards_(partitions) {
    const auto pool = store::NewPagePool();
    for (auto& shards : shards_) {
      for (const Spec& spec : specs_)
        shards.push_back(store::Shard::Create(spec, partitions, {}, pool).value());
    }
  }

  // Rows with state and last steps, candidates, a short last chunk, and a table with nothing.
  static Job Mixed() {
    return {
        {Spec::Sparse("users é",
                      {.dim = 3, .optimizer = Adam{}, .admit_after = 2, .evict_idle_steps = 99}),
         Spec::Dense("layer.0", {.size = 3100, .optimizer = Adagrad{}, .init = Uniform{}}),
         Spec::Sparse("unused", {.dim = 2})},
        2};
  }

  void Push(size_t table, uint64_t key) {
    const Spec& spec = specs_[table];
    store::Shard& shard = *shards_[spec.PartitionOf(key, shards_.size())][table];
    EXPECT_TRUE(shard.Push({&key, 1}, store::RandomFloats(random_, spec.Width(key)), step_).ok());
  }

  void Erase(size_t table, uint64_t key) {
    store::Shard& shard = *shards_[specs_[table].PartitionOf(key, shards_.size())][table];
    shard.Erase({&key, 1});
  }

  // For Mixed. It never writes chunk 2.
  void Step() {
    ++step_;
    for (int i = 0; i < 12; ++i) Push(0, (random_() % 20) - 10);
    for (const uint64_t chunk : {0, 1, 3}) Push(1, chunk);
  }

  // Expires idle rows, and erases them in only some partitions.
  void Expire() {
    for (const auto& shards : shards_) {
      for (const auto& shard : shards) {
        shard->Expire({step_, 10 * step_});
        if (random_() % 2 == 0) store::TidyUp(*shard);
      }
    }
  }

  Rows Contents() const {
    Rows rows;
    for (const auto& shards : shards_) {
      for (const auto& shard : shards) {
        const auto snapshot = shard->TakeSnapshot();
        for (uint64_t cursor = 0; const auto batch = snapshot->Next(cursor);)
          Collect(shard->spec().name, *batch, rows);
      }
    }
    return rows;
  }

  Result<Manifest> Write(Disk& disk, const std::string& draft,
                         const std::vector<Base>& bases = {}) const {
    Manifest manifest{.step = step_,
                      .partitions = static_cast<uint32_t>(shards_.size()),
                      .worker_states = {std::string("\0\xff", 2), "", StrCat("cursor ", step_)},
                      .lineage = lineage,
                      .bases = bases};
    for (const Spec& spec : specs_)
      manifest.tables.push_back(
          {spec, store::OptimizerSettings(spec.options.optimizer).With(std::array{0.1}).value()});
    for (uint32_t partition = 0; partition < shards_.size(); ++partition) {
      std::deque<ps::CapturedTable> captured;
      std::vector<TableToWrite> tables;
      for (const auto& shard : shards_[partition]) {
        ps::CapturedTable& own = captured.emplace_back(ps::CapturedTable{shard->TakeSnapshot()});
        if (!bases.empty()) own.changes = shard->ChangesSince(bases.front().save.save);
        tables.push_back({own.whole.get(), own.changes ? &*own.changes : nullptr});
      }
      const auto file = WriteShard(disk, draft, partition, tables);
      GW_RETURN_IF_ERROR(file);
      manifest.shards.push_back(*file);
    }
    const auto own = WriteWorkerFile(disk, draft, 2, {{"__metadata__", Buffer::Copy("bytes")}});
    GW_RETURN_IF_ERROR(own);
    manifest.worker_files = {*own};
    return manifest;
  }

  // A failed save is left as a killed job leaves it.
  Status Save(Disk& disk, const std::string& folder, int keep = 1, bool incremental = false) {
    ++lineage.front().save;
    for (const auto& shards : shards_) {
      for (const auto& shard : shards)
        shard->BeginPeriod(lineage.front().save, chains_.LastSaves());
    }
    GW_ASSIGN(const auto draft, BeginCheckpoint(disk, folder, lineage));
    GW_ASSIGN(const auto manifest,
              Write(disk, draft, incremental ? chains_.BasesIn(folder) : std::vector<Base>()));
    GW_RETURN_IF_ERROR(CommitCheckpoint(disk, draft, manifest, keep));
    chains_.NoteSaved(folder, draft, manifest, {});
    return {};
  }
  Status SaveChanges(Disk& disk, const std::string& folder, int keep = 1) {
    return Save(disk, folder, keep, /*incremental=*/true);
  }

  std::vector<SaveId> lineage = {{.run = 1}};

 private:
  std::vector<Spec> specs_;
  std::vector<std::vector<std::unique_ptr<store::Shard>>> shards_;
  ps::Chains chains_;
  std::mt19937_64 random_{1};
  uint64_t step_ = 0;
};

inline Result<Rows> Restore(Disk& disk, const std::string& folder) {
  const auto checkpoint = OpenCheckpoint(disk, folder);
  GW_RETURN_IF_ERROR(checkpoint);
  for (const WorkerFile& file : checkpoint->manifest.worker_files)
    GW_RETURN_IF_ERROR(ReadWorkerFile(disk, *checkpoint, file));
  Rows rows;
  GW_RETURN_IF_ERROR(
      ReadShards(disk, *checkpoint, [&](const SavedTable& saved, const RowBatch& batch) {
        EXPECT_LE((batch.values.size() + batch.state.size()) * sizeof(float), 1 << 20);
        Collect(saved.spec.name, batch, rows);
        return Status();
      }));
  return rows;
}

inline std::string Get(Disk& disk, const std::string& path) {
  return ReadFile(disk, path, SIZE_MAX).value();
}

inline void Put(Disk& disk, const std::string& path, std::string_view bytes) {
  EXPECT_TRUE(disk.Create(path).value()->Append(std::as_bytes(std::span(bytes))).ok());
}

inline std::string Replaced(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

}  // namespace gradwire::checkpoint
