// Which keys of a sparse shard have a row: admission, expiry and the cap.
//
// A row has expired from the moment that the shard is told the step or the time, and no call sees
// it from then on. It is erased later, a few rows at a time. Replicas do that at different moments,
// so no result may depend on how far the erasing has got.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>

#include "store/row_store.h"
#include "store/shard_base.h"

namespace gradwire::store {

// A candidate is a key that has been pushed, but too few times to get a row. Its count is exact,
// since a sketch could not move between partitions with its keys.
inline uint32_t SightingsIn(const float* candidate) {
  uint32_t sightings = 0;
  std::memcpy(&sightings, candidate, sizeof(sightings));
  return sightings;
}

class Retention {
 public:
  // One write, from BeginWrite to EndWrite.
  struct Write {
    Marks marks;
    uint32_t admit_after;
    size_t keys;
    size_t unknown_keys = 0;  // How many had no row.
  };

  // The shard's table may get other options later, but none that change a row's layout.
  explicit Retention(const ShardBase& shard);

  RowStore& rows() { return rows_; }
  const RowStore& rows() const { return rows_; }
  // Null if the table admits every key at once.
  RowStore* candidates() const { return candidates_.get(); }
  // Calls `use` with rows(), and with the candidates if there are any.
  void ForEachStore(const auto& use) {
    use(rows_);
    if (candidates_ != nullptr) use(*candidates_);
  }
  uint64_t bytes() const { return rows_.bytes() + (candidates_ ? candidates_->bytes() : 0); }
  const ShardClocks& clocks() const { return clocks_; }
  uint64_t time() const { return now_.time; }
  const RowEvents& events() const { return events_; }
  void SetEvents(RowEvents events) { events_ = events; }

  void Expire(Moment now);
  // If some expired rows or candidates have yet to be erased, gives the marks that they are below.
  std::optional<Marks> Expired() const {
    return spec().expires() ? ExpiredIfAny() : std::optional<Marks>();
  }
  // Erases at most so many of those. Returns how many it erased.
  size_t EraseExpired(size_t most);
  // Keeps bytes() within the cap, and the log of changes smaller than the rows.
  void BoundMemory();

  // Fails, and changes nothing, if the cap has no room. An absent key gets its row when it has been
  // seen `admit_after` times.
  Result<Write> BeginWrite(Keys keys, uint64_t step, uint32_t admit_after);
  // Makes a row of uninitialized floats for a key that has none, or counts it and returns kNoRow.
  uint32_t Admit(uint64_t key, Write& write);
  // Marks a row as written, by a key that occurred `uses` times.
  void Touch(uint32_t row, const Write& write, uint32_t uses);
  void EndWrite(const Write& write);
  // Returns a number that no other update of this shard has. For the first update of a step, it
  // depends on the step alone.
  uint64_t NumberUpdate(uint64_t step);

  void Keep(Keys keys, uint64_t step);
  void Erase(Keys keys);
  // Makes the rows or the candidates of a batch whose sizes fit, in place of any that their keys
  // have. Calls fill(i, row) for each row.
  Status Load(const RowBatch& batch, const std::function<void(size_t, float*)>& fill);

 private:
  const Spec& spec() const { return shard_.spec(); }
  const Capacity& capacity() const { return shard_.definition().capacity; }
  Marks Oldest() const;
  uint64_t NextStamp(uint64_t step);
  Marks MarksOfWrite(uint64_t stamp) const;
  std::optional<Marks> ExpiredIfAny() const;
  bool EraseOneExpired(RowStore& store, const Marks& oldest);
  void Evict(RowStore& store, uint64_t key);
  void ShrinkTo(RowStore& store, uint64_t most, Mark order, size_t most_evictions);
  Status CheckRoom(Keys keys, uint32_t admit_after);
  Status Full(uint64_t added, uint64_t most) const;
  uint32_t Sightings(uint64_t key) const;
  void Record(uint64_t key, uint32_t sightings, const Marks& marks);
  void Forget(uint64_t key);

  const ShardBase& shard_;
  RowStore rows_;
  std::unique_ptr<RowStore> candidates_;
  ShardClocks clocks_;
  Moment now_;
  RowEvents events_;
};

}  // namespace gradwire::store
