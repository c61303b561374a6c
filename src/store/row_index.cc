#include "store/row_index.h"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <utility>

#include "base/hash.h"

namespace gradwire::store {
namespace {

constexpr uint32_t kBucketKeys = 5;
constexpr size_t kSegmentBuckets = 128;
constexpr size_t KeysIn(size_t buckets) { return buckets * kBucketKeys * 85 / 100; }
constexpr size_t kSegmentKeys = KeysIn(kSegmentBuckets);
// The directory grows past kFreeDepth only in step with the number of segments.
constexpr int kFreeDepth = 20;
constexpr int kMaxDepth = 22;
constexpr size_t kMostSlotsPerSegment = 16;
constexpr size_t kSlotBytes = sizeof(std::byte*) + sizeof(uint32_t);

struct Bucket {
  // Returns the key's place, or `size` if it is absent. Comparing all five keys beats a branch.
  uint32_t PlaceOf(uint64_t key) const {
    uint32_t matches = 1U << size;
    for (uint32_t i = 0; i < kBucketKeys; ++i)
      matches |= static_cast<uint32_t>(keys[i] == key) << i;
    return std::countr_zero(matches);
  }

  std::array<uint64_t, kBucketKeys> keys;
  std::array<uint32_t, kBucketKeys> rows;
  uint16_t size;
  uint16_t passed;  // How many keys found this bucket full and lie in a later one.
};
static_assert(sizeof(Bucket) == kCacheLine);

constexpr size_t kSegmentBytes = kSegmentBuckets * sizeof(Bucket);
using Buckets = std::span<const Bucket>;

Buckets BucketsIn(const std::byte* page, size_t count) {
  return {reinterpret_cast<const Bucket*>(page), count};
}
std::span<Bucket> BucketsIn(std::byte* page, size_t count) {
  return {reinterpret_cast<Bucket*>(page), count};
}

size_t BucketsFor(size_t keys) {
  size_t buckets = 1;
  while (KeysIn(buckets) < keys) buckets *= 2;
  return buckets;
}

// The bucket comes from the hash's lowest bits, which choose neither the partition nor the segment.
auto& Probe(auto buckets, uint64_t hash, size_t distance) {
  return buckets[(hash + distance) & (buckets.size() - 1)];
}

// Maps hashes to positions in the same order, but twice as densely at one end as at the other: u
// becomes (2u + u^2) / 3. With an even spread all segments would split together, and the index
// would double and stand under half full. This way they split in turn, and it stays about 59% full.
uint32_t PositionOf(uint64_t hash) {
  const uint64_t u = hash >> 32;
  return ((2 * u) + ((u * u) >> 32)) * (UINT32_MAX / 3) >> 32;
}

struct BucketPlace {
  size_t distance;  // How many buckets lie between the key's first choice and its own.
  uint32_t place;
};

std::optional<BucketPlace> Locate(Buckets buckets, uint64_t hash, uint64_t key) {
  for (size_t distance = 0; distance < buckets.size(); ++distance) {
    const Bucket& bucket = Probe(buckets, hash, distance);
    const uint32_t place = bucket.PlaceOf(key);
    if (place < bucket.size) return BucketPlace{distance, place};
    if (bucket.passed == 0) break;
  }
  return std::nullopt;
}

void Put(std::span<Bucket> buckets, uint64_t hash, IndexEntry entry) {
  size_t distance = 0;
  while (Probe(buckets, hash, distance).size == kBucketKeys)
    ++Probe(buckets, hash, distance++).passed;
  Bucket& bucket = Probe(buckets, hash, distance);
  bucket.keys[bucket.size] = entry.key;
  bucket.rows[bucket.size++] = entry.row;
}

std::vector<IndexEntry> EntriesOf(Buckets buckets) {
  std::vector<IndexEntry> entries(KeysIn(buckets.size()) + kBucketKeys);
  size_t count = 0;
  // Copying all five places beats a loop whose length cannot be predicted.
  for (const Bucket& bucket : buckets) {
    for (uint32_t i = 0; i < kBucketKeys; ++i)
      entries[count + i] = {bucket.keys[i], bucket.rows[i]};
    count += bucket.size;
  }
  entries.resize(count);
  return entries;
}

// Returns a directory of another length, in which each position has the same slot.
template <typename T>
std::vector<T> Stretched(const std::vector<T>& slots, size_t length) {
  std::vector<T> stretched(length);
  for (size_t slot = 0; slot < length; ++slot)
    stretched[slot] = slots[slot * slots.size() / length];
  return stretched;
}

}  // namespace

std::vector<IndexEntry> RowIndex::Frozen::Group(size_t group) const {
  if (group < segments.size()) return EntriesOf(BucketsIn(segments.Read(group), buckets));
  std::vector<IndexEntry> entries;
  entries.reserve(crowded.size());
  for (const auto& [hash, entry] : crowded) entries.push_back(entry);
  return entries;
}

std::vector<IndexEntry> RowIndex::Frozen::Select(const RowSet& rows) const {
  std::vector<IndexEntry> entries;
  entries.reserve(rows.Count());
  for (size_t segment = 0; segment < segments.size(); ++segment) {
    const std::byte* ahead = segments.Read(std::min(segment + 1, segments.size() - 1));
    for (const Bucket& bucket : BucketsIn(segments.Read(segment), buckets)) {
      __builtin_prefetch(std::exchange(ahead, ahead + sizeof(Bucket)));
      // Testing all five places beats a loop whose length cannot be predicted.
      uint32_t chosen = 0;
      for (uint32_t i = 0; i < kBucketKeys; ++i)
        chosen |= static_cast<uint32_t>(rows.Has(bucket.rows[i])) << i;
      for (chosen &= (1U << bucket.size) - 1; chosen != 0; chosen &= chosen - 1) {
        const int place = std::countr_zero(chosen);
        entries.push_back({bucket.keys[place], bucket.rows[place]});
      }
    }
  }
  for (const auto& [hash, entry] : crowded) {
    if (rows.Has(entry.row)) entries.push_back(entry);
  }
  return entries;
}

void RowIndex::Frozen::KeysOfRows(uint32_t first, std::span<uint64_t> keys,
                                  std::span<uint8_t> present) const {
  for (size_t group = 0; group < groups(); ++group) {
    for (size_t at = 0; group + 1 < segments.size() && at < kSegmentBytes; at += kCacheLine)
      __builtin_prefetch(segments.Read(group + 1) + at);
    for (const auto [key, row] : Group(group)) {
      if (row - first >= keys.size()) continue;
      keys[row - first] = key;
      present[row - first] = 1;
    }
  }
}

RowIndex::RowIndex(PagePool& pool) : pages_(pool, kSegmentBytes) {}

uint64_t RowIndex::bytes() const {
  return pages_.bytes() + (segments_.size() * sizeof(Segment)) + (directory_.size() * kSlotBytes);
}

uint64_t RowIndex::MostBytes(uint64_t keys) {
  constexpr size_t kEntryBytes = sizeof(std::byte*) + sizeof(Segment);
  if (keys <= kSegmentKeys) return (BucketsFor(keys) * sizeof(Bucket)) + kEntryBytes + kSlotBytes;
  // A segment has 375 keys on average. These bounds leave room for chance.
  const uint64_t segments = std::min((keys / 300) + 1, (keys / 356) + 2);
  return segments * (kSegmentBytes + kEntryBytes + (4 * kSlotBytes));
}

size_t RowIndex::SlotOf(uint64_t hash) const { return SlotAt(PositionOf(hash)); }

uint32_t RowIndex::Find(uint64_t key) const {
  if (size_ == 0) return kNoRow;
  const uint64_t hash = Mix(key);
  const Buckets own = BucketsIn(directory_[SlotOf(hash)], buckets());
  if (const auto found = Locate(own, hash, key))
    return Probe(own, hash, found->distance).rows[found->place];
  if (crowded_ == nullptr) return kNoRow;
  const auto found = crowded_->find(hash);
  return found == crowded_->end() ? kNoRow : found->second.row;
}

void RowIndex::FetchBuckets(std::span<const uint64_t> keys, const std::byte** buckets) const {
  if (size_ == 0) return;
  const std::byte* const* const directory = directory_.data();
  const int shift = 32 - depth_;
  const uint64_t mask = bucket_mask_;
  for (size_t i = 0; i < keys.size(); ++i) {
    const uint64_t hash = Mix(keys[i]);
    buckets[i] = directory[uint64_t{PositionOf(hash)} >> shift] + (hash & mask) * sizeof(Bucket);
    __builtin_prefetch(buckets[i]);
  }
}

bool RowIndex::SearchBuckets(std::span<const uint64_t> keys, const std::byte* const* buckets,
                             uint32_t* rows, const PageTable& row_pages,
                             const RowLayout& layout) const {
  if (size_ == 0 || crowded_ != nullptr) {
    std::fill_n(rows, keys.size(), kFurther);
    return true;
  }
  const RowLayout own = layout;  // A copy cannot alias `rows`, so it stays in registers.
  bool further = false;
  for (size_t i = 0; i < keys.size(); ++i) {
    const auto* bucket = reinterpret_cast<const Bucket*>(buckets[i]);
    if (const uint32_t place = bucket->PlaceOf(keys[i]); place < bucket->size) [[likely]] {
      rows[i] = bucket->rows[place];
      own.Prefetch(row_pages, bucket->rows[place]);
    } else if (bucket->passed == 0) {
      rows[i] = kNoRow;
    } else {
      __builtin_prefetch(bucket + 1);
      rows[i] = kFurther;
      further = true;
    }
  }
  return further;
}

void RowIndex::SearchFurther(std::span<const uint64_t> keys, uint32_t* rows,
                             const PageTable& row_pages, const RowLayout& layout) const {
  for (size_t i = 0; i < keys.size(); ++i) {
    if (rows[i] != kFurther) [[likely]]
      continue;
    rows[i] = Find(keys[i]);
    if (rows[i] != kNoRow) layout.Prefetch(row_pages, rows[i]);
  }
}

void RowIndex::Publish(uint32_t segment) {
  const size_t first = SlotAt(segments_[segment].start);
  const size_t slots = size_t{1} << (depth_ - segments_[segment].depth);
  std::fill_n(&directory_[first], slots, pages_.Read(segment));
  std::fill_n(&segment_of_[first], slots, segment);
}

std::byte* RowIndex::WritePage(uint32_t segment) {
  const std::byte* before = pages_.Read(segment);
  std::byte* page = pages_.Write(segment);
  if (page != before) Publish(segment);
  return page;
}

void RowIndex::Fill(uint32_t segment, std::span<const IndexEntry> entries) {
  const std::span<Bucket> own = BucketsIn(pages_.Write(segment), buckets());
  std::ranges::fill(own, Bucket{});
  for (const IndexEntry& entry : entries) Put(own, Mix(entry.key), entry);
  segments_[segment].size = entries.size();
  Publish(segment);
}

std::vector<IndexEntry> RowIndex::EntriesIn(uint32_t segment) const {
  return EntriesOf(BucketsIn(pages_.Read(segment), buckets()));
}

void RowIndex::ResizeFor(size_t keys) {
  if (BucketsFor(keys) == buckets()) return;
  const std::vector<IndexEntry> entries = EntriesIn(0);
  pages_.ResizeLast(BucketsFor(keys) * sizeof(Bucket));
  bucket_mask_ = BucketsFor(keys) - 1;
  Fill(0, entries);
}

void RowIndex::Insert(uint64_t key, uint32_t row) {
  if (directory_.empty()) {
    pages_.Append(sizeof(Bucket));
    segments_.resize(1);
    directory_.resize(1);
    segment_of_.resize(1);
    bucket_mask_ = 0;
    Fill(0, {});
  }
  if (buckets() < kSegmentBuckets && segments_[0].size == KeysIn(buckets()))
    ResizeFor(segments_[0].size + 1);
  ++size_;
  const uint64_t hash = Mix(key);
  uint32_t segment = segment_of_[SlotOf(hash)];
  while (segments_[segment].size == kSegmentKeys) {
    const bool may_double =
        depth_ < kFreeDepth ||
        (depth_ < kMaxDepth && directory_.size() < kMostSlotsPerSegment * segments_.size());
    if (segments_[segment].depth == depth_ && !may_double) {
      if (crowded_ == nullptr) crowded_ = std::make_unique<Crowded>();
      (*crowded_)[hash] = {key, row};
      return;
    }
    if (segments_[segment].depth == depth_) {
      directory_ = Stretched(directory_, 2 * directory_.size());
      segment_of_ = Stretched(segment_of_, directory_.size());
      ++depth_;
    }
    Split(segment);
    segment = segment_of_[SlotOf(hash)];
  }
  Put(BucketsIn(WritePage(segment), buckets()), hash, {key, row});
  ++segments_[segment].size;
}

void RowIndex::Split(uint32_t segment) {
  std::vector<IndexEntry> entries = EntriesIn(segment);
  pages_.Append(kSegmentBytes);
  const uint8_t depth = ++segments_[segment].depth;
  const uint32_t middle = segments_[segment].start + (1U << (32 - depth));
  segments_.push_back({.start = middle, .depth = depth});
  const auto upper = std::ranges::partition(
      entries, [middle](const IndexEntry& entry) { return PositionOf(Mix(entry.key)) < middle; });
  Fill(segment, {entries.begin(), upper.begin()});
  Fill(segments_.size() - 1, upper);
}

uint32_t RowIndex::Erase(uint64_t key) {
  if (size_ == 0) return kNoRow;
  const uint64_t hash = Mix(key);
  if (const auto node = crowded_ ? crowded_->extract(hash) : Crowded::node_type()) {
    --size_;
    if (crowded_->empty()) crowded_.reset();
    return node.mapped().row;
  }
  const size_t slot = SlotOf(hash);
  const auto found = Locate(BucketsIn(directory_[slot], buckets()), hash, key);
  if (!found) return kNoRow;

  const std::span<Bucket> own = BucketsIn(WritePage(segment_of_[slot]), buckets());
  for (size_t distance = 0; distance < found->distance; ++distance)
    --Probe(own, hash, distance).passed;
  Bucket& bucket = Probe(own, hash, found->distance);
  const uint32_t row = bucket.rows[found->place];
  --bucket.size;
  bucket.keys[found->place] = bucket.keys[bucket.size];
  bucket.rows[found->place] = bucket.rows[bucket.size];
  --segments_[segment_of_[slot]].size;
  --size_;
  return row;
}

std::optional<uint32_t> RowIndex::Sweep(uint32_t from, uint32_t limit, const Move& move) {
  if (directory_.empty()) return std::nullopt;
  const uint32_t segment = segment_of_[SlotAt(from)];
  const auto beyond = [limit](const IndexEntry& entry) { return entry.row >= limit; };
  if (std::ranges::any_of(EntriesIn(segment), beyond)) {
    for (Bucket& bucket : BucketsIn(WritePage(segment), buckets())) {
      for (uint32_t& row : std::span(bucket.rows).first(bucket.size)) {
        if (row >= limit) row = move(row);
      }
    }
  }
  const uint64_t next = from + (uint64_t{1} << (32 - segments_[segment].depth));
  while (MergeDown(segment_of_[SlotAt(from)])) {
  }
  if (next <= UINT32_MAX) return next;
  EndSweep(limit, move);
  return std::nullopt;
}

bool RowIndex::MergeDown(uint32_t segment) {
  const Segment upper = segments_[segment];
  const uint64_t length = uint64_t{1} << (32 - upper.depth);
  if ((upper.start & length) == 0) return false;
  const uint32_t lower = segment_of_[SlotAt(upper.start - length)];
  if (segments_[lower].depth != upper.depth || segments_[lower].size + upper.size > kSegmentKeys)
    return false;

  const std::span<Bucket> into = BucketsIn(pages_.Write(lower), buckets());
  for (const IndexEntry& entry : EntriesIn(segment)) Put(into, Mix(entry.key), entry);
  segments_[lower].size += upper.size;
  --segments_[lower].depth;
  Publish(lower);
  pages_.Remove(segment);
  segments_[segment] = segments_.back();
  segments_.pop_back();
  if (segment < segments_.size()) Publish(segment);
  return true;
}

void RowIndex::EndSweep(uint32_t limit, const Move& move) {
  if (crowded_ != nullptr) {
    for (auto& [hash, entry] : *crowded_) {
      if (entry.row >= limit) entry.row = move(entry.row);
    }
  }
  depth_ = std::ranges::max(segments_, {}, &Segment::depth).depth;
  if (size_ == 0 && depth_ == 0) {
    pages_.Remove(0);
    segments_.clear();
  }
  const size_t slots = segments_.empty() ? 0 : size_t{1} << depth_;
  directory_ = Stretched(directory_, slots);
  segment_of_ = Stretched(segment_of_, slots);
  segments_.shrink_to_fit();
  if (segments_.size() == 1) ResizeFor(segments_[0].size);
}

void RowIndex::Vacate(size_t page) {
  if (pages_.Vacate(page)) Publish(page);
}

std::vector<IndexEntry> RowIndex::InHashOrder(uint64_t from, size_t count) const {
  const auto hash_of = [](const IndexEntry& entry) { return Mix(entry.key); };
  std::vector<IndexEntry> entries;
  for (size_t slot = SlotOf(from); slot < directory_.size() && entries.size() < count;) {
    const uint32_t segment = segment_of_[slot];
    std::vector<IndexEntry> group = EntriesIn(segment);
    std::erase_if(group, [&](const IndexEntry& entry) { return hash_of(entry) < from; });
    std::ranges::sort(group, {}, hash_of);
    entries.insert(entries.end(), group.begin(), group.end());
    slot = (slot | ((size_t{1} << (depth_ - segments_[segment].depth)) - 1)) + 1;
  }
  const size_t sorted = entries.size();
  if (crowded_ != nullptr) {
    for (auto it = crowded_->lower_bound(from);
         it != crowded_->end() && entries.size() < sorted + count; ++it) {
      entries.push_back(it->second);
    }
  }
  if (entries.size() > sorted) std::ranges::sort(entries, {}, hash_of);
  entries.resize(std::min(entries.size(), count));
  return entries;
}

}  // namespace gradwire::store
