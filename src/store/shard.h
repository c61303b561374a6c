// The part of one table that one partition holds.
//
// Replicas apply the same calls to shards whose memory is laid out differently, because one was
// loaded from a snapshot of another. So every result must depend on the logical contents alone.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "gradwire/buffer.h"
#include "gradwire/optimizer.h"
#include "gradwire/status.h"
#include "store/row_finder.h"
#include "store/spec.h"
#include "store/tuning.h"
#include "store/use_level.h"

namespace gradwire::store {

using Keys = std::span<const uint64_t>;
using OptimizerRegistry = std::map<std::string, UpdateRuleFactory>;

// The memory that the shards of one lane share.
class PagePool;
std::shared_ptr<PagePool> NewPagePool();

// How far a job has got: its steps, and the milliseconds for which the partition has run.
struct Moment {
  uint64_t step = 0;
  uint64_t time = 0;
  bool expires = true;  // If this is false, rows grow older but none expires yet.
};

// What a sparse shard counts beside its rows. None of these ever goes back.
struct ShardClocks {
  friend bool operator==(const ShardClocks&, const ShardClocks&) = default;

  uint64_t stamp = 0;             // That of the latest write, if the spec orders writes.
  uint64_t update = 0;            // Numbers the updates that round at random.
  uint64_t use = kFirstUseClock;  // See use_level.h.
};

// The time that a snapshot's ages are counted from, and the clock of its use levels.
struct SavedClocks {
  uint64_t time = 0;
  uint64_t use = kFirstUseClock;
};

// How many rows writes have created, and how many a cap or expiry has erased.
struct RowEvents {
  friend bool operator==(const RowEvents&, const RowEvents&) = default;

  uint64_t admissions = 0;
  uint64_t evictions = 0;
};

// Rows with everything that a shard knows of them, as copied to a replica or a checkpoint. Each
// non-empty vector has an equal share for each key. A batch of a dense table holds one chunk.
struct RowBatch {
  // Adds all that `from` has for its key at `index`.
  void AppendRow(const RowBatch& from, size_t index);

  std::vector<uint64_t> keys;
  std::vector<float> values;
  std::vector<float> state;  // The optimizer's state, its count of steps included.
  // When each key was last written; see stamp.h. Candidates have stamps, and so do the rows of a
  // table that evicts.
  std::vector<uint64_t> stamps;
  // How often each key has been pushed. Only a batch of candidates, which are keys that await
  // admission, has sightings, and such a batch has no values or state.
  std::vector<uint32_t> sightings;
  // The milliseconds since each key was written, and each row's level of use. A shard ignores what
  // its table has no need of, and takes a key that lacks them as written and used once just now.
  std::vector<uint64_t> ages;
  std::vector<uint64_t> uses;
  ShardClocks clocks;
};

// What to read from a snapshot beside the keys.
enum class Column : uint8_t { kAll, kNone, kValues, kState, kMarks };
constexpr bool Wants(Column asked, Column part) { return asked == Column::kAll || asked == part; }

// Whether a snapshot leaves out the rows that have expired and are not yet erased. A new replica
// takes all that is stored, so that it will note their erasure as the others do.
enum class Extent : uint8_t { kLive, kStored };

// A shard, or some of its rows, at one moment. It may be read and destroyed on one other thread
// while the shard changes, and may outlive it.
class Snapshot {
 public:
  Snapshot(std::shared_ptr<const Spec> spec, std::shared_ptr<const OptimizerSettings> settings,
           size_t state_size)
      : spec_(std::move(spec)), settings_(std::move(settings)), state_size_(state_size) {}
  virtual ~Snapshot() = default;

  const Spec& spec() const { return *spec_; }
  const OptimizerSettings& settings() const { return *settings_; }
  size_t state_size() const { return state_size_; }
  // The next three may take a pass over the rows.
  virtual uint64_t rows() const = 0;
  virtual uint64_t candidates() const = 0;                          // Keys that await admission.
  virtual std::vector<uint64_t> ExpiredKeys() const { return {}; }  // Those that are left out.
  struct Counts {
    uint64_t rows;
    uint64_t candidates;
  };
  // This is quick, and may count too many.
  virtual Counts EstimateCounts() const { return {rows(), candidates()}; }
  virtual SavedClocks clocks() const { return {}; }
  // Returns the next batch of at most about 1 MiB, or nothing at the end. `cursor` starts at 0.
  // Rows come before candidates, and a dense table's chunks come in order. A last batch with no
  // keys may carry the shard's clocks, as there may be no row to carry them.
  std::optional<RowBatch> Next(uint64_t& cursor) const { return Read(cursor, Column::kAll); }
  // As Next, but a batch holds only its keys, its sightings and `column`. Only kAll gives the last
  // batch with no keys.
  virtual std::optional<RowBatch> Read(uint64_t& cursor, Column column) const = 0;

 private:
  std::shared_ptr<const Spec> spec_;
  std::shared_ptr<const OptimizerSettings> settings_;
  size_t state_size_;  // Floats of optimizer state in a row of `dim` values.
};

// What has happened to a shard since a save. Erasing these keys, and any that have expired, from
// the saved rows, and then loading the written ones, gives the shard as it is now.
struct Changes {
  uint64_t since = 0;
  std::unique_ptr<Snapshot> written;
  std::vector<uint64_t> erased;  // A key may repeat.
};

struct ScanPage {
  std::vector<uint64_t> keys;
  std::vector<float> values;
  std::optional<uint64_t> next;  // The `from` of the next Scan. Unset after the last page.
};

// A dense shard takes one key a call. Callers check that values have Width(key) floats for each
// key, and that a dense key is below chunks(). A call that fails has changed nothing.
class Shard {
 public:
  // `partitions` is how many shards make one copy of the table, and share its cap. Without
  // `settings`, the shard uses those of the spec's optimizer.
  static Result<std::unique_ptr<Shard>> Create(
      const Spec& spec, uint32_t partitions, const OptimizerRegistry& optimizers,
      const std::shared_ptr<PagePool>& pages,
      const std::optional<OptimizerSettings>& settings = {});
  virtual ~Shard() = default;
  // Returns an empty shard that shares this one's spec and optimizer, which are most of its size.
  virtual std::unique_ptr<Shard> NewSibling() const = 0;

  virtual const Spec& spec() const = 0;
  virtual uint64_t rows() const = 0;         // This includes expired rows while HoldsExpired().
  virtual bool Has(uint64_t key) const = 0;  // Whether the key has a row.
  virtual uint64_t bytes() const = 0;
  virtual RowEvents events() const { return {}; }
  // For a shard that takes the place of another.
  virtual void SetEvents(RowEvents /*events*/) {}
  // Whether an update has gone beyond the range of the storage since the last call.
  virtual bool TakeClipped() { return false; }
  virtual const OptimizerSettings& settings() const = 0;
  // `settings` must come from settings().With and have the same keeps_velocities. If that differs,
  // the size of a row changes, and the caller must load the rows into a new shard instead.
  virtual void Tune(const OptimizerSettings& settings) = 0;
  // `spec` must come from spec().OpenedAs(..., false), and must keep what spec() keeps of a row.
  // The rows and the optimizer's settings stay, and the changes so far are forgotten. The new cap
  // holds from the next write.
  virtual void TakeSpec(const Spec& spec) = 0;

  // The rows of a sparse shard, for a RowFinder. A dense shard returns null.
  virtual const RowStore* row_store() const { return nullptr; }
  // Pull and Push may be given what a RowFinder has found for the same keys.
  virtual void Pull(Keys keys, std::span<float> out, const FoundRows& found = {}) const = 0;
  // Returns a dense chunk without a copy, in a Buffer that later writes leave alone.
  virtual Buffer Share(Keys /*keys*/) const { return {}; }
  // Runs the optimizer. The caller has checked that the gradients are finite, if the table asks.
  // `uses` says how often each key occurred before repeats were merged. Without it, each did once.
  virtual Status Push(Keys keys, std::span<const float> gradients, uint64_t step,
                      const FoundRows& found = {}, std::span<const uint32_t> uses = {}) = 0;
  // Set overwrites values and Add adds to them. Both bypass the optimizer and admission.
  virtual Status Set(Keys keys, std::span<const float> values, uint64_t step) = 0;
  virtual Status Add(Keys keys, std::span<const float> changes, uint64_t step) = 0;
  // Whether a write of these keys may give the shard more rows than it has room for.
  virtual bool Grows(Keys keys) const = 0;
  virtual void Erase(Keys keys) = 0;
  // Dates the rows that these keys have as written at `step`, and changes nothing else.
  virtual void Keep(Keys /*keys*/, uint64_t /*step*/) {}
  // Tells the shard how far the job has got. Idle rows expire at once, and Tidy erases them.
  virtual void Expire(Moment /*now*/) {}
  virtual bool HoldsExpired() const { return false; }
  // The next two change no result. Tidy does a small part of the work of erasing expired rows and
  // freeing the room of erased ones. It returns false if there was nothing to do.
  virtual bool Tidy() { return false; }
  // Moves a few of the pages that the pool wants back. `from` starts at 0, and is then what the
  // last call returned, until that is nothing.
  virtual std::optional<uint64_t> Vacate(uint64_t from) = 0;
  // Returns at most about 1 MiB of a sparse shard's rows. `from` starts at 0, and means the same on
  // every replica and after any write.
  virtual ScanPage Scan(uint64_t from) const = 0;

  virtual std::unique_ptr<Snapshot> TakeSnapshot(Extent extent = Extent::kLive) = 0;
  // Inserts or overwrites rows, ignoring the cap. It checks the batch's sizes, since a peer chose
  // them. Rows that were saved before the table kept velocities get velocities of zero.
  virtual Status Load(const RowBatch& batch) = 0;
  // As Load, for a batch that has no state. Its rows get fresh optimizer state and, if it has no
  // stamps, count as written before any other row.
  virtual Status LoadValues(const RowBatch& batch) = 0;

  // From now on the shard notes its changes since `save`, and since the earlier saves in `kept`.
  virtual void BeginPeriod(uint64_t save, std::span<const uint64_t> kept) = 0;
  // Gives nothing if the shard does not know: it is newer than that save, or has erased too much.
  virtual std::optional<Changes> ChangesSince(uint64_t save) = 0;
  // The changes between each save that the shard knows and the next, oldest first. A copy that has
  // all that is stored is given them in that order, each in one or more calls of LoadChanges.
  virtual std::vector<Changes> Periods() = 0;
  virtual Status LoadChanges(uint64_t save, Keys written, Keys erased) = 0;
};

}  // namespace gradwire::store
