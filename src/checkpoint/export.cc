#include <filesystem>
#include <map>
#include <utility>

#include "base/text.h"
#include "checkpoint/exchange.h"
#include "checkpoint/json.h"
#include "checkpoint/shard_reader.h"
#include "store/initializer.h"

namespace gradwire::checkpoint {
namespace {

class Exporter {
 public:
  Exporter(Disk& disk, const Checkpoint& checkpoint) : disk_(disk), checkpoint_(checkpoint) {}

  Status FindLayers() {
    for (size_t shard = 0; shard < checkpoint_.manifest.shards.size(); ++shard) {
      GW_ASSIGN(auto tables, OpenLayers(disk_, checkpoint_, shard));
      for (TableLayers& table : tables) shards_[table.saved].push_back(std::move(table));
    }
    return {};
  }

  Status Write(const std::string& path) {
    std::vector<TensorSource> tensors;
    Metadata metadata;
    for (const SavedTable& saved : checkpoint_.manifest.tables) {
      const store::Spec& spec = saved.spec;
      const Json described = Json::parse(spec.ToJson());
      Json init = described.at("init");
      init["seed"] = spec.seed();
      metadata[spec.name + kKindSuffix] = described.at("kind");
      metadata[spec.name + kInitSuffix] = init.dump();
      spec.dense() ? AddDense(spec, shards_[&saved], tensors)
                   : AddSparse(spec, shards_[&saved], tensors);
    }
    return WriteTensors(disk_, path, std::move(tensors), metadata).status();
  }

 private:
  using Shards = std::vector<TableLayers>;

  void AddSparse(const store::Spec& spec, const Shards& shards,
                 std::vector<TensorSource>& tensors) const {
    const auto copy_of = [&](store::Column column, auto field) {
      return [this, &shards, column, field](const Sink& sink) {
        return ShardReader(disk_, shards, column).ForEach([&](const ShardReader::Batch& batch) {
          return sink(std::as_bytes(std::span(batch.rows.*field)));
        });
      };
    };
    uint64_t rows = 0;
    for (const TableLayers& shard : shards) rows += shard.rows;
    tensors.push_back({spec.name + kKeysSuffix, DType::kU64, Shape{rows},
                       copy_of(store::Column::kNone, &store::RowBatch::keys)});
    tensors.push_back({spec.name + kValuesSuffix, DType::kF32, Shape{rows, spec.options.dim},
                       copy_of(store::Column::kValues, &store::RowBatch::values)});
  }

  void AddDense(const store::Spec& spec, const Shards& shards,
                std::vector<TensorSource>& tensors) const {
    tensors.push_back({spec.name + kValuesSuffix, DType::kF32, spec.ShapeOfFloats(),
                       [&, this](const Sink& sink) { return CopyChunks(spec, shards, sink); }});
  }

  Status CopyChunks(const store::Spec& spec, const Shards& shards, const Sink& sink) const {
    // Each written chunk's newest layer, and its place there.
    std::map<uint64_t, std::pair<const Layer*, uint64_t>> places;
    for (const TableLayers& shard : shards) {
      for (const Layer& layer : shard.layers) {
        for (uint64_t place = 0; const uint64_t chunk : layer.stored.chunks)
          places.try_emplace(chunk, &layer, place++);
      }
    }
    for (uint64_t chunk = 0; chunk < spec.chunks(); ++chunk) {
      std::vector<float> values(spec.Width(chunk));
      if (places.contains(chunk)) {
        const auto [layer, place] = places.at(chunk);
        GW_ASSIGN(const auto file, OpenDataFile(disk_, layer->path));
        GW_RETURN_IF_ERROR(ReadElements(*file, layer->stored.values, place * spec.options.dim,
                                        values.size(), values));
      } else {
        store::FillInitial(spec, chunk, values);
      }
      GW_RETURN_IF_ERROR(sink(std::as_bytes(std::span(values))));
    }
    return {};
  }

  Disk& disk_;
  const Checkpoint& checkpoint_;
  std::map<const SavedTable*, Shards> shards_;
};

}  // namespace

Status Export(Disk& disk, const Checkpoint& checkpoint, const std::string& path) {
  Exporter exporter(disk, checkpoint);
  GW_RETURN_IF_ERROR(exporter.FindLayers());
  std::string draft = path + ".tmp";
  Status status = exporter.Write(draft);
  if (status.ok()) {
    status = disk.Rename(draft, path);
    // A bucket cannot rename, and shows a file only once it is whole.
    if (!status.ok() && disk.Open(path).status().code() == Code::kNotFound) {
      (void)disk.Remove(std::exchange(draft, path));
      status = exporter.Write(path);
    }
  }
  if (!status.ok()) {
    // Remove also removes folders, and a folder of this name would be the user's.
    if (!disk.List(draft).ok()) (void)disk.Remove(draft);
    return status;
  }
  const std::string folder = std::filesystem::path(path).parent_path();
  return disk.SyncFolder(folder.empty() ? "." : folder);
}

}  // namespace gradwire::checkpoint
