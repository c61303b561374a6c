#include "store/row_index.h"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "base/hash.h"

namespace gradwire::store {
namespace {

constexpr uint32_t kBucketKeys = 5;
constexpr size_t kSegmentBuckets = 128;
constexpr size_t kSegmentKeys = kSegmentBuckets * kBucketKeys * 85 / 100;
constexpr int kMaxDepth = 22;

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

}  // namespace

std::vector<IndexEntry> RowIndex::Frozen::Group(size_t group) const {
  if (group < segments.size()) return EntriesOf(BucketsIn(segments.Read(group)));
  std::vector<IndexEntry> entries;
  entries.reserve(crowded.size());
  for (const auto& [hash, entry] : crowded) entries.push_back(entry);
  return entries;
}

RowIndex::RowIndex(std::shared_ptr<PagePool> pool) : pages_(std::move(pool), sizeof(Buckets)) {}

uint64_t RowIndex::bytes() const {
  return pages_.bytes() + (segments_.size() * sizeof(Segment)) +
         (directory_.size() * sizeof(uint32_t));
}

size_t RowIndex::SlotOf(uint64_t hash) const { return (PositionOf(hash) >> 32) >> (32 - depth_); }

uint32_t RowIndex::Find(uint64_t key) const {
  if (size_ == 0) return kNoRow;
  const uint64_t hash = Mix(key);
  const Buckets& buckets = BucketsIn(pages_.Read(directory_[SlotOf(hash)]));
  if (const auto found = Locate(buckets, hash, key)) {
    return buckets[Probe(hash, found->distance)].rows[found->place];
  }
  const auto found = crowded_.find(hash);
  return found == crowded_.end() ? kNoRow : found->second.row;
}

void RowIndex::Find(std::span<const uint64_t> keys, std::span<uint32_t> rows,
                    const PageTable& row_pages, const RowLayout& layout) const {
  const auto fetch = [&, layout](uint32_t row) __attribute__((always_inline)) {
    if (row != kNoRow) layout.Prefetch(row_pages, row);
    return row;
  };
  if (size_ == 0 || !crowded_.empty()) {
    std::ranges::transform(keys, rows.begin(), [&](uint64_t key) { return fetch(Find(key)); });
    return;
  }
  std::array<const Bucket*, kBatch> first_buckets;
  for (size_t i = 0; i < keys.size(); ++i) {
    const uint64_t hash = Mix(keys[i]);
    first_buckets[i] = &BucketsIn(pages_.Read(directory_[SlotOf(hash)]))[Probe(hash, 0)];
    __builtin_prefetch(first_buckets[i]);
  }
  std::array<uint32_t, kBatch> further;  // The few keys that may lie in a later bucket.
  size_t further_count = 0;
  for (uint32_t i = 0; i < keys.size(); ++i) {
    const Bucket& bucket = *first_buckets[i];
    const uint32_t place = bucket.PlaceOf(keys[i]);
    if (place < bucket.size) {
      rows[i] = fetch(bucket.rows[place]);
    } else if (bucket.passed == 0) {
      rows[i] = kNoRow;
    } else {
      __builtin_prefetch(&bucket + 1);
      further[further_count++] = i;
    }
  }
  for (const uint32_t i : std::span(further).first(further_count)) rows[i] = fetch(Find(keys[i]));
}

void RowIndex::Insert(uint64_t key, uint32_t row) {
  if (directory_.empty()) {
    BucketsIn(pages_.Append()) = {};
    segments_.push_back({});
    directory_.push_back(0);
  }
  ++size_;
  const uint64_t hash = Mix(key);
  uint32_t segment = directory_[SlotOf(hash)];
  while (segments_[segment].size == kSegmentKeys) {
    if (segments_[segment].depth == kMaxDepth) {
      crowded_[hash] = {key, row};
      return;
    }
    if (segments_[segment].depth == depth_) {
      std::vector<uint32_t> doubled(2 * directory_.size());
      for (size_t slot = 0; slot < doubled.size(); ++slot) doubled[slot] = directory_[slot / 2];
      directory_ = std::move(doubled);
      ++depth_;
    }
    Split(SlotOf(hash));
    segment = directory_[SlotOf(hash)];
  }
  Put(BucketsIn(pages_.Write(segment)), hash, {key, row});
  ++segments_[segment].size;
}

void RowIndex::Split(size_t slot) {
  const uint32_t lower = directory_[slot];
  const auto upper = static_cast<uint32_t>(segments_.size());
  const std::vector<IndexEntry> entries = EntriesOf(BucketsIn(pages_.Read(lower)));
  const Segment half{0, static_cast<uint8_t>(segments_[lower].depth + 1)};
  segments_[lower] = half;
  segments_.push_back(half);
  BucketsIn(pages_.Write(lower)) = {};
  BucketsIn(pages_.Append()) = {};

  const size_t slots = size_t{1} << (depth_ - half.depth);
  std::fill_n(&directory_[(slot & ~(slots - 1)) | slots], slots, upper);
  for (const IndexEntry& entry : entries) {
    const uint64_t hash = Mix(entry.key);
    const uint32_t segment = directory_[SlotOf(hash)];
    Put(BucketsIn(pages_.Write(segment)), hash, entry);
    ++segments_[segment].size;
  }
}

uint32_t RowIndex::Erase(uint64_t key) {
  if (size_ == 0) return kNoRow;
  const uint64_t hash = Mix(key);
  if (const auto node = crowded_.extract(hash)) {
    --size_;
    return node.mapped().row;
  }
  const uint32_t segment = directory_[SlotOf(hash)];
  const auto found = Locate(BucketsIn(pages_.Read(segment)), hash, key);
  if (!found) return kNoRow;

  Buckets& buckets = BucketsIn(pages_.Write(segment));
  for (size_t distance = 0; distance < found->distance; ++distance)
    --buckets[Probe(hash, distance)].passed;
  Bucket& bucket = buckets[Probe(hash, found->distance)];
  const uint32_t row = bucket.rows[found->place];
  --bucket.size;
  bucket.keys[found->place] = bucket.keys[bucket.size];
  bucket.rows[found->place] = bucket.rows[bucket.size];
  --segments_[segment].size;
  --size_;
  return row;
}

std::vector<IndexEntry> RowIndex::InHashOrder(uint64_t from, size_t count) const {
  const auto hash_of = [](const IndexEntry& entry) { return Mix(entry.key); };
  std::vector<IndexEntry> entries;
  for (size_t slot = SlotOf(from); slot < directory_.size() && entries.size() < count;) {
    const uint32_t segment = directory_[slot];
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
