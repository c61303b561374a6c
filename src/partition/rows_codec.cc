#include "partition/rows_codec.h"

#include <algorithm>
#include <cstring>

#include "schemas/table_generated.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

void ForEachArray(const TableRows& batch, const auto& visit) {
  const store::RowBatch& rows = batch.rows;
  visit(std::as_bytes(std::span(rows.keys)));
  visit(std::as_bytes(std::span(rows.values)));
  visit(std::as_bytes(std::span(rows.state)));
  visit(std::as_bytes(std::span(rows.stamps)));
  visit(std::as_bytes(std::span(rows.sightings)));
  visit(std::as_bytes(std::span(rows.ages)));
  visit(std::as_bytes(std::span(rows.uses)));
  visit(std::as_bytes(std::span(batch.erased)));
}

template <typename T>
bool TakeArray(std::string_view& bytes, uint64_t count, std::vector<T>& array) {
  if (count > bytes.size() / sizeof(T) || Padded(count * sizeof(T)) > bytes.size()) return false;
  array.resize(count);
  if (count > 0) std::memcpy(array.data(), bytes.data(), count * sizeof(T));
  bytes.remove_prefix(Padded(count * sizeof(T)));
  return true;
}

}  // namespace

size_t PackedSize(const TableRows& batch) {
  size_t bytes = sizeof(fb::RowsHead);
  ForEachArray(batch, [&](auto array) { bytes += Padded(array.size()); });
  return bytes;
}

Buffer PackRows(std::span<const TableRows> batches) {
  size_t total = 0;
  for (const TableRows& batch : batches) total += PackedSize(batch);
  Buffer packed = Buffer::Allocate(total);
  std::byte* out = packed.data();
  const auto put = [&out](std::span<const std::byte> array) {
    out = std::fill_n(std::ranges::copy(array, out).out, Padded(array.size()) - array.size(),
                      std::byte{});
  };
  for (const TableRows& batch : batches) {
    const auto& [table, rows, cursor, since, erased] = batch;
    const fb::RowsHead head(table, cursor.value_or(0), rows.keys.size(), rows.values.size(),
                            rows.state.size(), rows.stamps.size(), rows.sightings.size(),
                            rows.ages.size(), rows.uses.size(), rows.clocks.stamp,
                            rows.clocks.update, rows.clocks.use, erased.size(), since,
                            cursor.has_value());
    put(std::as_bytes(std::span(&head, 1)));
    ForEachArray(batch, put);
  }
  return packed;
}

Result<std::vector<TableRows>> UnpackRows(std::string_view bytes) {
  std::vector<TableRows> batches;
  while (!bytes.empty()) {
    std::vector<fb::RowsHead> head;
    TableRows& batch = batches.emplace_back();
    store::RowBatch& rows = batch.rows;
    if (!TakeArray(bytes, 1, head) || !TakeArray(bytes, head[0].keys(), rows.keys) ||
        !TakeArray(bytes, head[0].values(), rows.values) ||
        !TakeArray(bytes, head[0].state(), rows.state) ||
        !TakeArray(bytes, head[0].stamps(), rows.stamps) ||
        !TakeArray(bytes, head[0].sightings(), rows.sightings) ||
        !TakeArray(bytes, head[0].ages(), rows.ages) ||
        !TakeArray(bytes, head[0].uses(), rows.uses) ||
        !TakeArray(bytes, head[0].erased(), batch.erased)) {
      return Status(Code::kInvalidArgument, "a batch of rows is malformed");
    }
    rows.clocks = {head[0].stamp_clock(), head[0].update_clock(), head[0].use_clock()};
    batch.table = head[0].table_id();
    batch.since = head[0].since();
    if (head[0].more()) batch.cursor = head[0].cursor();
  }
  return batches;
}

}  // namespace gradwire::ps
