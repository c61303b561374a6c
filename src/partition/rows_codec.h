// Batches of rows as payloads: each is a RowsHead and its arrays.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "store/shard.h"

namespace gradwire::ps {

struct TableRows {
  uint64_t table = 0;
  store::RowBatch rows;
  std::optional<uint64_t> cursor;  // Where a scan goes on, unless this is its last page.
  // If this is not 0, `rows` has only keys: those written after this save, as `erased` has those
  // that were erased.
  uint64_t since = 0;
  std::vector<uint64_t> erased;
};

size_t PackedSize(const TableRows& batch);
Buffer PackRows(std::span<const TableRows> batches);
inline Buffer PackRows(const TableRows& batch) { return PackRows({&batch, 1}); }
Result<std::vector<TableRows>> UnpackRows(std::string_view bytes);

}  // namespace gradwire::ps
