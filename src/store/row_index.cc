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
constexpr size_t kSegmentKeys = kSegmentBuckets * kBucketKeys * 85 / 100;
// The directory grows past kFreeDepth only in step with the number of segments.
constexpr int kFreeDepth = 20;
constexpr int kMaxDepth = 22;
constexpr size_t kMostSlotsPerSegment = 16;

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

using Buckets = std::array<Bucket, kSegmentBuckets>;

const Buckets& BucketsIn(const std::byte* page) { return *reinterpret_cast<const Buckets*>(page); }
Buckets& BucketsIn(std::byte* page) { return *reinterpret_cast<Buckets*>(page); }

// The bucket comes from the hash's lowest bits, which choose neither the partition nor the segment.
size_t Probe(uint64_t hash, size_t distance) { return (hash + distance) % kSegmentBuckets; }

// Maps hashes to positions in the same order, but twice as densely at one end as at the other: u
// becomes (2u + u^2) / 3. With an even spread all segments would split together, and the index
// would double and stand under half full. This way they split in turn, and it stays about 59% full.
uint64_t PositionOf(uint64_t hash) {
  const uint64_t u = hash >> 32;
  return ((2 * u) + ((u * u) >> 32)) * (UINT32_MAX / 3);
}

struct BucketPlace {
  size_t distance;  // How many buckets lie between the key's first choice and its own.
  uint32_t place;
};

std::optional<BucketPlace> Locate(const Buckets& buckets, uint64_t hash, uint64_t key) {
  for (size_t distance = 0; distance < kSegmentBuckets; ++distance) {
    const Bucket& bucket = buckets[Probe(hash, distance)];
    const uint32_t place = bucket.PlaceOf(key);
    if (place < bucket.size) return BucketPlace{distance, place};
    if (bucket.passed == 0) break;
  }
  return std::nullopt;
}

void Put(Buckets& buckets, uint64_t hash, IndexEntry entry) {
  size_t distance = 0;
  while (buckets[Probe(hash, distance)].size == kBucketKeys)
    ++buckets[Probe(hash, distance++)].passed;
  Bucket& bucket = buckets[Probe(hash, distance)];
  bucket.keys[bucket.size] = entry.key;
  bucket.rows[bucket.size++] = entry.row;
}

std::vector<IndexEntry> EntriesOf(const Buckets& buckets) {
  std::vector<IndexEntry> entries;
  entries.reserve(kSegmentKeys);
  for (const Bucket& bucket : buckets) {
    for (uint32_t i = 0; i < bucket.size; ++i) entries.push_back({bucket.keys[i], bucket.rows[i]});
  }
  return entries;
}

template <typename T>
std::vector<T> Doubled(const std::vector<T>& slots) {
  std::vector<T> doubled(2 * slots.size());
  for (size_t slot = 0; slot < doubled.size(); ++slot) doubled[slot] = slots[slot / 2];
  return doubled;
}

}  // namespace

std::vector<IndexEntry> RowIndex::Frozen::Group(size_t group) const {
  if (group < segments.size()) return EntriesOf(BucketsIn(segments.Read(group)));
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
    for (const Bucket& bucket : BucketsIn(segments.Read(segment))) {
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

RowIndex::RowIndex(std::shared_ptr<PagePool> pool) : pages_(std::move(pool), sizeof(Buckets)) {}

uint64_t RowIndex::bytes() const {
  return pages_.bytes() + (segments_.size() * sizeof(Segment)) +
         (directory_.size() * (sizeof(std::byte*) + sizeof(uint32_t)));
}

size_t RowIndex::SlotOf(uint64_t hash) const { return (PositionOf(hash) >> 32) >> (32 - depth_); }

uint32_t RowIndex::Find(uint64_t key) const {
  if (size_ == 0) return kNoRow;
  const uint64_t hash = Mix(key);
  const Buckets& buckets = BucketsIn(directory_[SlotOf(hash)]);
  if (const auto found = Locate(buckets, hash, key)) {
    return buckets[Probe(hash, found->distance)].rows[found->place];
  }
  const auto found = crowded_.find(hash);
  return found == crowded_.end() ? kNoRow : found->second.row;
}

void RowIndex::FetchBuckets(std::span<const uint64_t> keys, const std::byte** buckets) const {
  if (size_ == 0) return;
  const std::byte* const* const directory = directory_.data();
  const int shift = 32 - depth_;
  for (size_t i = 0; i < keys.size(); ++i) {
    const uint64_t hash = Mix(keys[i]);
    buckets[i] = directory[(PositionOf(hash) >> 32) >> shift] + Probe(hash, 0) * sizeof(Bucket);
    __builtin_prefetch(buckets[i]);
  }
}

bool RowIndex::SearchBuckets(std::span<const uint64_t> keys, const std::byte* const* buckets,
                             uint32_t* rows, const PageTable& row_pages,
                             const RowLayout& layout) const {
  if (size_ == 0 || !crowded_.empty()) {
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

std::byte* RowIndex::WritePage(size_t slot) {
  std::byte* page = pages_.Write(segment_of_[slot]);
  if (page != directory_[slot]) {
    const size_t slots = size_t{1} << (depth_ - segments_[segment_of_[slot]].depth);
    std::fill_n(&directory_[slot & ~(slots - 1)], slots, page);
  }
  return page;
}

void RowIndex::Insert(uint64_t key, uint32_t row) {
  if (directory_.empty()) {
    BucketsIn(pages_.Append()) = {};
    segments_.push_back({});
    directory_.push_back(pages_.Read(0));
    segment_of_.push_back(0);
  }
  ++size_;
  const uint64_t hash = Mix(key);
  uint32_t segment = segment_of_[SlotOf(hash)];
  while (segments_[segment].size == kSegmentKeys) {
    const bool may_double =
        depth_ < kFreeDepth ||
        (depth_ < kMaxDepth && directory_.size() < kMostSlotsPerSegment * segments_.size());
    if (segments_[segment].depth == depth_ && !may_double) {
      crowded_[hash] = {key, row};
      return;
    }
    if (segments_[segment].depth == depth_) {
      directory_ = Doubled(directory_);
      segment_of_ = Doubled(segment_of_);
      ++depth_;
    }
    Split(SlotOf(hash));
    segment = segment_of_[SlotOf(hash)];
  }
  Put(BucketsIn(WritePage(SlotOf(hash))), hash, {key, row});
  ++segments_[segment].size;
}

void RowIndex::Split(size_t slot) {
  const uint32_t lower = segment_of_[slot];
  const auto upper = static_cast<uint32_t>(segments_.size());
  const std::vector<IndexEntry> entries = EntriesOf(BucketsIn(directory_[slot]));
  BucketsIn(WritePage(slot)) = {};
  BucketsIn(pages_.Append()) = {};
  const Segment half{0, static_cast<uint8_t>(segments_[lower].depth + 1)};
  segments_[lower] = half;
  segments_.push_back(half);

  const size_t slots = size_t{1} << (depth_ - half.depth);
  const size_t first_upper = (slot & ~(slots - 1)) | slots;
  std::fill_n(&segment_of_[first_upper], slots, upper);
  std::fill_n(&directory_[first_upper], slots, pages_.Read(upper));
  for (const IndexEntry& entry : entries) {
    const uint64_t hash = Mix(entry.key);
    Put(BucketsIn(WritePage(SlotOf(hash))), hash, entry);
    ++segments_[segment_of_[SlotOf(hash)]].size;
  }
}

uint32_t RowIndex::Erase(uint64_t key) {
  if (size_ == 0) return kNoRow;
  const uint64_t hash = Mix(key);
  if (const auto node = crowded_.extract(hash)) {
    --size_;
    return node.mapped().row;
  }
  const size_t slot = SlotOf(hash);
  const auto found = Locate(BucketsIn(directory_[slot]), hash, key);
  if (!found) return kNoRow;

  Buckets& buckets = BucketsIn(WritePage(slot));
  for (size_t distance = 0; distance < found->distance; ++distance)
    --buckets[Probe(hash, distance)].passed;
  Bucket& bucket = buckets[Probe(hash, found->distance)];
  const uint32_t row = bucket.rows[found->place];
  --bucket.size;
  bucket.keys[found->place] = bucket.keys[bucket.size];
  bucket.rows[found->place] = bucket.rows[bucket.size];
  --segments_[segment_of_[slot]].size;
  --size_;
  return row;
}

std::vector<IndexEntry> RowIndex::InHashOrder(uint64_t from, size_t count) const {
  const auto hash_of = [](const IndexEntry& entry) { return Mix(entry.key); };
  std::vector<IndexEntry> entries;
  for (size_t slot = SlotOf(from); slot < directory_.size() && entries.size() < count;) {
    const uint32_t segment = segment_of_[slot];
    std::vector<IndexEntry> group = EntriesOf(BucketsIn(pages_.Read(segment)));
    std::erase_if(group, [&](const IndexEntry& entry) { return hash_of(entry) < from; });
    std::ranges::sort(group, {}, hash_of);
    entries.insert(entries.end(), group.begin(), group.end());
    slot = (slot | ((size_t{1} << (depth_ - segments_[segment].depth)) - 1)) + 1;
  }
  const size_t sorted = entries.size();
  for (auto it = crowded_.lower_bound(from);
       it != crowded_.end() && entries.size() < sorted + count; ++it) {
    entries.push_back(it->second);
  }
  if (entries.size() > sorted) std::ranges::sort(entries, {}, hash_of);
  entries.resize(std::min(entries.size(), count));
  return entries;
}

}  // namespace gradwire::store
