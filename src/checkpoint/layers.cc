#include "checkpoint/layers.h"

#include <algorithm>

#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/json.h"
#include "store/row_index.h"
#include "store/shard.h"

namespace gradwire::checkpoint {
namespace {

Status ForEachKey(const ReadableFile& file, const Tensor& tensor, const auto& visit) {
  constexpr uint64_t kKeysAtATime = limits::kChunkBytes / sizeof(uint64_t);
  std::vector<uint64_t> keys;
  for (uint64_t first = 0; first < tensor.count; first += keys.size()) {
    GW_RETURN_IF_ERROR(
        ReadElements(file, tensor, first, std::min(kKeysAtATime, tensor.count - first), keys));
    for (const uint64_t key : keys) visit(key);
  }
  return {};
}

// A table whose layers are being found.
struct Search {
  // `last` says that no layer will follow, so that the keys of this one need not be kept.
  Status Add(const TensorFile& file, StoredTable stored, bool last) {
    Layer& layer = found.layers.emplace_back(Layer{file.path, std::move(stored)});
    const auto sift = [&](const Tensor& keys, std::vector<bool>* stale) {
      return ForEachKey(*file.file, keys, [&](uint64_t key) {
        const bool known = newer->Find(key) != store::kNoRow;
        if (stale != nullptr) stale->push_back(known);
        if (!known && !last) newer->Insert(key, 0);
      });
    };
    const bool first = found.layers.size() == 1;
    if (!first || !last) {
      GW_RETURN_IF_ERROR(sift(layer.stored.keys, first ? nullptr : &layer.stale_rows));
      GW_RETURN_IF_ERROR(
          sift(layer.stored.candidate_keys, first ? nullptr : &layer.stale_candidates));
      GW_RETURN_IF_ERROR(sift(layer.stored.erased_keys, nullptr));
    }
    found.rows += layer.stored.keys.count - std::ranges::count(layer.stale_rows, true);
    return {};
  }

  TableLayers found;
  size_t links;                            // How many to read at most.
  std::unique_ptr<store::RowIndex> newer;  // The keys of the layers so far. Null after the last.
};

Result<TensorFile> OpenChecked(Disk& disk, const Checkpoint& link, const ShardFile& shard) {
  GW_ASSIGN(auto file, OpenSavedFile(disk, link.PathOf(shard), shard.bytes));
  GW_RETURN_IF_ERROR(CheckDigest(file, shard.checksum));
  return file;
}

}  // namespace

Result<std::vector<TableLayers>> OpenLayers(Disk& disk, const Checkpoint& checkpoint, size_t shard,
                                            const LinksFor& links_for) {
  const auto pool = store::NewPagePool();
  std::vector<Search> searches;
  for (const SavedTable& saved : checkpoint.manifest.tables) {
    if (const size_t links = links_for ? links_for(saved) : SIZE_MAX; links > 0)
      searches.push_back({{&saved}, links, std::make_unique<store::RowIndex>(*pool)});
  }
  const auto goes_on = [](const Search& search) { return search.newer != nullptr; };
  for (size_t depth = 0; std::ranges::any_of(searches, goes_on); ++depth) {
    if (depth == checkpoint.links())
      return Damaged(checkpoint.folder, "it has changes to a table that no earlier link has");
    const Checkpoint& link = checkpoint.link(depth);
    const ShardFile& own = link.manifest.shards.at(shard);
    GW_ASSIGN(const TensorFile file, OpenChecked(disk, link, own));
    for (Search& search : searches) {
      if (!goes_on(search)) continue;
      const SavedTable& saved = *search.found.saved;
      const bool last = !own.changes.contains(saved.spec.name) || depth + 1 == search.links;
      GW_ASSIGN(auto stored, FindTable(file, own, saved.spec));
      GW_RETURN_IF_ERROR(search.Add(file, std::move(stored), last));
      if (last) search.newer.reset();
    }
  }

  std::vector<TableLayers> tables;
  for (Search& search : searches) {
    const std::string& name = search.found.saved->spec.name;
    const ShardFile& newest = checkpoint.manifest.shards.at(shard);
    if (search.links == SIZE_MAX && search.found.rows != newest.TotalRows(name)) {
      return Damaged(checkpoint.PathOf(newest),
                     StrCat("with its bases it has ", search.found.rows, " rows of table ",
                            Quote(name), ", and was saved with ", newest.TotalRows(name)));
    }
    tables.push_back(std::move(search.found));
  }
  return tables;
}

Status VerifyShard(Disk& disk, const Checkpoint& link, const ShardFile& shard) {
  GW_ASSIGN(const TensorFile file, OpenChecked(disk, link, shard));
  for (const SavedTable& saved : link.manifest.tables)
    GW_RETURN_IF_ERROR(FindTable(file, shard, saved.spec));
  return {};
}

}  // namespace gradwire::checkpoint
