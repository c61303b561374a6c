#include <filesystem>
#include <map>

#include "base/text.h"
#include "checkpoint/exchange.h"
#include "checkpoint/shard_file.h"
#include "checkpoint/shard_layout.h"
#include "store/initializer.h"

namespace gradwire::checkpoint {
namespace {

struct FilePart {
  const ShardFile* shard;
  uint64_t offset;
  uint64_t bytes;
};

// Where one table's tensors lie in the shard files.
struct TableParts {
  uint64_t rows = 0;
  std::vector<FilePart> keys;
  std::vector<FilePart> values;
  std::map<uint64_t, FilePart> chunks;
};

void NoteParts(const ShardFile& shard, const StoredTable& stored, TableParts& parts) {
  const store::Spec& spec = stored.saved->spec;
  if (!spec.dense()) {
    parts.rows += stored.keys.count;
    parts.keys.push_back({&shard, stored.keys.offset, stored.keys.count * sizeof(uint64_t)});
    parts.values.push_back({&shard, stored.values.offset, stored.values.count * sizeof(float)});
  }
  uint64_t offset = stored.values.offset;
  for (const uint64_t chunk : stored.chunks) {
    parts.chunks[chunk] = {&shard, offset, spec.Width(chunk) * sizeof(float)};
    offset += parts.chunks[chunk].bytes;
  }
}

class Exporter {
 public:
  Exporter(Disk& disk, const Checkpoint& checkpoint) : disk_(disk), checkpoint_(checkpoint) {}

  Status FindParts() {
    for (const ShardFile& shard : checkpoint_.manifest.shards) {
      GW_RETURN_IF_ERROR(VerifyShard(disk_, checkpoint_, shard));
      GW_ASSIGN(const auto layout, ShardLayout::Open(disk_, checkpoint_, shard));
      for (const StoredTable& stored : layout.tables)
        NoteParts(shard, stored, parts_[stored.saved]);
    }
    return {};
  }

  std::vector<TensorSource> Tensors() {
    std::vector<TensorSource> tensors;
    for (const SavedTable& saved : checkpoint_.manifest.tables) {
      const store::Spec& spec = saved.spec;
      const TableParts& parts = parts_[&saved];
      if (spec.dense()) {
        const auto chunks = [&, this](const Sink& sink) { return CopyChunks(spec, parts, sink); };
        tensors.push_back({spec.name + kValuesSuffix, DType::kF32, {spec.dense_size}, chunks});
        continue;
      }
      const auto keys = [&, this](const Sink& sink) { return Copy(parts.keys, sink); };
      const auto values = [&, this](const Sink& sink) { return Copy(parts.values, sink); };
      const Shape shape = {parts.rows, spec.options.dim};
      tensors.push_back({spec.name + kKeysSuffix, DType::kU64, {parts.rows}, keys});
      tensors.push_back({spec.name + kValuesSuffix, DType::kF32, shape, values});
    }
    return tensors;
  }

 private:
  // Files are opened one at a time, as there may be more of them than a process has descriptors.
  Status Copy(std::span<const FilePart> parts, const Sink& sink) const {
    for (const FilePart& part : parts) {
      GW_ASSIGN(const auto file, disk_.Open(checkpoint_.PathOf(*part.shard)));
      GW_RETURN_IF_ERROR(Stream(*file, part.offset, part.bytes, sink));
    }
    return {};
  }

  Status CopyChunks(const store::Spec& spec, const TableParts& parts, const Sink& sink) const {
    for (uint64_t chunk = 0; chunk < spec.chunks(); ++chunk) {
      if (const auto written = parts.chunks.find(chunk); written != parts.chunks.end()) {
        GW_RETURN_IF_ERROR(Copy({&written->second, 1}, sink));
        continue;
      }
      std::vector<float> initial(spec.Width(chunk));
      store::FillInitial(spec, chunk, initial);
      GW_RETURN_IF_ERROR(sink(std::as_bytes(std::span(initial))));
    }
    return {};
  }

  Disk& disk_;
  const Checkpoint& checkpoint_;
  std::map<const SavedTable*, TableParts> parts_;
};

}  // namespace

Status Export(Disk& disk, const Checkpoint& checkpoint, const std::string& path) {
  Exporter exporter(disk, checkpoint);
  GW_RETURN_IF_ERROR(exporter.FindParts());
  const std::string draft = path + ".tmp";
  Status status = WriteTensors(disk, draft, exporter.Tensors()).status();
  if (status.ok()) status = disk.Rename(draft, path);
  if (!status.ok()) {
    // Remove also removes folders, and a folder of this name would be the user's.
    if (!disk.List(draft).ok()) (void)disk.Remove(draft);
    return status;
  }
  const std::string folder = std::filesystem::path(path).parent_path();
  return disk.SyncFolder(folder.empty() ? "." : folder);
}

}  // namespace gradwire::checkpoint
