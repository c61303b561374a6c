#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/hash.h"
#include "base/limits.h"
#include "base/text.h"
#include "store/candidates.h"
#include "store/capacity.h"
#include "store/floats.h"
#include "store/initializer.h"
#include "store/row_store.h"
#include "store/shard_base.h"
#include "store/sparse_snapshot.h"
#include "store/stamp.h"

namespace gradwire::store {
namespace {

constexpr size_t kBatchKeys = 128;
// A shard remembers as many erasures as it has keys, and this many more. Past that, its rows are
// cheaper to save than its changes.
constexpr uint64_t kSpareErasures = 1024;

// A row is its values, then its optimizer state.
class SparseShard final : public ShardBase {
 public:
  SparseShard(const Spec& spec, ShardOptimizer optimizer, uint32_t partitions,
              const std::shared_ptr<PagePool>& pool)
      : ShardBase(spec, std::move(optimizer)),
        dim_(spec.options.dim),
        state_size_(state_size()),
        partitions_(partitions),
        capacity_(Capacity::Of(spec, dim_ + state_size_, partitions)),
        rows_(pool, RowLayout(dim_ + state_size_, spec.evicts())),
        candidates_(pool) {}

  uint64_t rows() const override { return rows_.size(); }
  bool Has(uint64_t key) const override { return rows_.index().Find(key) != kNoRow; }
  uint64_t bytes() const override { return rows_.bytes() + candidates_.store().bytes(); }

  void TakeSpec(const Spec& spec) override {
    ShardBase::TakeSpec(spec);
    capacity_ = Capacity::Of(spec, dim_ + state_size_, partitions_);
    for (ChangeLog* log : logs()) log->Clear();
  }

  const RowStore* row_store() const override { return &rows_; }

  void Pull(Keys keys, std::span<float> out, const FoundRows& found) const override {
    InBatches(keys, found, [&](size_t first, Keys batch, const uint32_t* rows) {
      float* values = out.data() + first * dim_;
      for (size_t i = 0; i < batch.size(); ++i, values += dim_) {
        if (rows[i] == kNoRow) {
          FillInitial(spec(), batch[i], {values, dim_});
        } else {
          CopyRow(rows_.Read(rows[i]), dim_, values);
        }
      }
    });
  }

  Status Push(Keys keys, std::span<const float> gradients, uint64_t step,
              const FoundRows& found) override {
    return Write(keys, found, gradients, step, spec().options.admit_after,
                 [&](std::span<const RowRef> refs) {
                   updater().Apply(refs, dim_, settings().learning_rate());
                 });
  }

  Status Set(Keys keys, std::span<const float> values, uint64_t step) override {
    return Write(keys, {}, values, step, 1, [&](std::span<const RowRef> refs) {
      for (const RowRef& ref : refs) CopyRow(ref.gradient, dim_, ref.values);
    });
  }

  Status Add(Keys keys, std::span<const float> changes, uint64_t step) override {
    return Write(keys, {}, changes, step, 1, [&](std::span<const RowRef> refs) {
      for (const RowRef& ref : refs) Accumulate({ref.values, dim_}, {ref.gradient, dim_});
    });
  }

  bool Grows(Keys keys) const override {
    const uint64_t absent = std::ranges::count_if(
        keys, [this](uint64_t key) { return rows_.index().Find(key) == kNoRow; });
    return std::min(rows() + absent, capacity_.rows) > std::max(rows(), most_rows_);
  }

  void Erase(Keys keys) override {
    most_rows_ = std::max(most_rows_, rows());
    for (const uint64_t key : keys) Forget(key);
    BoundErasures();
  }

  void Expire(uint64_t step) override {
    const uint64_t idle_steps = spec().options.evict_idle_steps;
    if (idle_steps == 0 || step <= idle_steps) return;
    most_rows_ = std::max(most_rows_, rows());
    rows_.EraseOlderThan(StampOf(step - idle_steps));
    candidates_.store().EraseOlderThan(StampOf(step - idle_steps));
    BoundErasures();
  }

  ScanPage Scan(uint64_t from) const override {
    const size_t most = limits::kChunkBytes / (sizeof(uint64_t) + (dim_ * sizeof(float)));
    std::vector<IndexEntry> entries = rows_.index().InHashOrder(from, most + 1);
    ScanPage page;
    if (entries.size() > most) {
      page.next = Mix(entries.back().key);
      entries.pop_back();
    }
    page.values.resize(entries.size() * dim_);
    for (const IndexEntry& entry : entries) {
      CopyRow(rows_.Read(entry.row), dim_, &page.values[page.keys.size() * dim_]);
      page.keys.push_back(entry.key);
    }
    return page;
  }

  std::unique_ptr<Snapshot> TakeSnapshot() override {
    return SnapshotOfAll(*this, rows_, candidates_.store(), latest_stamp_);
  }

  void BeginPeriod(uint64_t save, std::span<const uint64_t> kept) override {
    for (ChangeLog* log : logs()) log->Begin(save, kept);
  }

  Status LoadChanges(uint64_t save, Keys written, Keys erased) override {
    for (ChangeLog* log : logs()) log->Continue(save);
    for (const uint64_t key : erased) rows_.changes().NoteErased(key, kNoRow);
    for (const uint64_t key : written) {
      RowStore& store = Has(key) ? rows_ : candidates_.store();
      const uint32_t row = store.index().Find(key);
      if (row == kNoRow) return NoSuchKey(key);
      store.changes().NoteWritten(row);
    }
    return {};
  }

  Status LoadWhole(const RowBatch& batch) override {
    if (batch.keys.empty()) {
      if (!batch.values.empty() || !batch.state.empty() || !batch.sightings.empty()) {
        return Misfit(batch);
      }
    } else {
      GW_RETURN_IF_ERROR(batch.sightings.empty() ? LoadRows(batch) : LoadCandidates(batch));
    }
    if (spec().orders_writes()) {
      for (const uint64_t stamp : batch.stamps) latest_stamp_ = std::max(latest_stamp_, stamp);
    }
    return {};
  }

 private:
  ChangeLog& change_log() override { return rows_.changes(); }
  // The two logs always have the same periods.
  std::array<ChangeLog*, 2> logs() { return {&rows_.changes(), &candidates_.store().changes()}; }

  Changes ChangesIn(size_t first, size_t count) override {
    ChangeLog::Period rows = ChangeLog::Sum(logs()[0]->periods().subspan(first, count));
    ChangeLog::Period others = ChangeLog::Sum(logs()[1]->periods().subspan(first, count));
    rows.erased.insert(rows.erased.end(), others.erased.begin(), others.erased.end());
    return {rows.save,
            SnapshotOfSome(*this, rows_, std::move(rows.written), candidates_.store(),
                           std::move(others.written)),
            std::move(rows.erased)};
  }

  void BoundErasures() {
    const uint64_t most = rows() + candidates_.store().size() + kSpareErasures;
    while (logs()[0]->erasures() + logs()[1]->erasures() > most) {
      for (ChangeLog* log : logs()) log->ForgetOldest();
    }
  }

  // Calls use(first, batch, rows) for one batch of `keys` after another, with the batch's rows.
  void InBatches(Keys keys, const FoundRows& found, const auto& use) const {
    const bool known = found.store == &rows_ && found.version == rows_.version();
    RowFinder finder;
    for (size_t first = 0; first < keys.size(); first += kBatchKeys) {
      const Keys batch = keys.subspan(first, std::min(kBatchKeys, keys.size() - first));
      finder.Clear();
      const uint32_t* rows = known ? found.rows + first : finder.Add(rows_, batch).rows;
      finder.Finish();
      use(first, batch, rows);
    }
  }

  // Finds or makes the row of each key, and hands the rows to `apply` a batch at a time. An absent
  // key gets its row when it has been seen `admit_after` times.
  template <typename Apply>
  Status Write(Keys keys, const FoundRows& found, std::span<const float> floats, uint64_t step,
               uint32_t admit_after, Apply apply) {
    GW_RETURN_IF_ERROR(CheckRoom(keys, admit_after));
    const uint64_t stamp = StampWrite(step);
    std::array<RowRef, kBatchKeys> refs;
    std::array<uint32_t, kBatchKeys> written;
    InBatches(keys, found, [&](size_t first, Keys batch, const uint32_t* rows) {
      size_t count = 0;
      for (size_t i = 0; i < batch.size(); ++i) {
        const uint32_t row = rows[i] != kNoRow ? rows[i] : Admit(batch[i], stamp, admit_after);
        if (row == kNoRow) continue;
        float* values = rows_.Touch(row, stamp);
        written[count] = row;
        refs[count++] = {values, values + dim_, &floats[(first + i) * dim_]};
      }
      rows_.changes().NoteWritten(std::span(written).first(count));
      apply(std::span(refs).first(count));
    });
    if (spec().options.evict_at_cap) rows_.ShrinkTo(capacity_.rows);
    if (admit_after > 1) candidates_.store().ShrinkTo(capacity_.candidates);
    if (admit_after > 1 || spec().options.evict_at_cap) BoundErasures();
    return {};
  }

  // Unless a cap evicts in the order of writes, a stamp is only the step. The stored rows then do
  // not depend on how writes interleave, or on how they are split among partitions.
  uint64_t StampWrite(uint64_t step) {
    if (!spec().orders_writes()) return StampOf(step);
    latest_stamp_ = StampAfter(latest_stamp_, step);
    return latest_stamp_;
  }

  // Returns the row of a key that had none when it was looked up, or kNoRow if it stays a
  // candidate.
  uint32_t Admit(uint64_t key, uint64_t stamp, uint32_t admit_after) {
    if (const uint32_t row = rows_.index().Find(key); row != kNoRow) return row;
    if (const uint32_t seen = candidates_.Sightings(key); seen < admit_after - 1) {
      candidates_.Record(key, seen + 1, stamp);
      return kNoRow;
    }
    candidates_.store().Erase(key);
    const uint32_t row = rows_.Insert(key, stamp);
    float* values = rows_.Write(row);
    FillInitial(spec(), key, {values, dim_});
    std::fill_n(values + dim_, state_size_, 0.0F);
    return row;
  }

  Status CheckRoom(Keys keys, uint32_t admit_after) const {
    if (rows() + keys.size() <= capacity_.rows || spec().options.evict_at_cap) return {};
    std::unordered_map<uint64_t, uint64_t> absent;
    for (const uint64_t key : keys) {
      if (rows_.index().Find(key) == kNoRow) ++absent[key];
    }
    const uint64_t added = std::ranges::count_if(absent, [&](const auto& key_and_count) {
      return candidates_.Sightings(key_and_count.first) + key_and_count.second >= admit_after;
    });
    return added == 0 || rows() + added <= capacity_.rows ? Status() : Full(added, capacity_.rows);
  }

  Status Full(uint64_t added, uint64_t most) const {
    const std::string fix = most == limits::kShardRows
                                ? "give the job more partitions"
                                : StrCat("raise max_bytes (", spec().options.max_bytes,
                                         "), set evict_at_cap or evict_idle_steps, or erase rows");
    return Fail(Code::kResourceExhausted, "table ", Quote(spec().name), " has no room for ", added,
                " new rows in a partition that holds ", rows(), " of at most ", most, "; ", fix);
  }

  void Forget(uint64_t key) {
    rows_.Erase(key);
    candidates_.store().Erase(key);
  }

  Status LoadRows(const RowBatch& batch) {
    const size_t count = batch.keys.size();
    if (batch.values.size() != count * dim_ || batch.state.size() != count * state_size_ ||
        batch.stamps.size() != (spec().evicts() ? count : 0)) {
      return Misfit(batch);
    }
    if (rows() + count > limits::kShardRows) return Full(count, limits::kShardRows);
    for (size_t i = 0; i < count; ++i) {
      Forget(batch.keys[i]);
      float* row = rows_.Write(rows_.Insert(batch.keys[i], spec().evicts() ? batch.stamps[i] : 0));
      CopyRow(&batch.values[i * dim_], dim_, row);
      std::copy_n(batch.state.data() + (i * state_size_), state_size_, row + dim_);
    }
    return {};
  }

  Status LoadCandidates(const RowBatch& batch) {
    const size_t count = batch.keys.size();
    if (spec().options.admit_after == 1 || !batch.values.empty() || !batch.state.empty() ||
        batch.sightings.size() != count || batch.stamps.size() != count) {
      return Misfit(batch);
    }
    if (candidates_.store().size() + count > limits::kShardRows)
      return Full(count, limits::kShardRows);
    for (size_t i = 0; i < count; ++i) {
      Forget(batch.keys[i]);
      candidates_.Record(batch.keys[i], batch.sightings[i], batch.stamps[i]);
    }
    return {};
  }

  size_t dim_;
  size_t state_size_;
  uint32_t partitions_;
  Capacity capacity_;
  RowStore rows_;
  Candidates candidates_;
  uint64_t most_rows_ = 0;  // The peak of rows() up to the last erasure, whose places are reused.
  // If the spec orders writes, no row or candidate has a later stamp. Otherwise this is 0.
  uint64_t latest_stamp_ = 0;
};

}  // namespace

std::unique_ptr<Shard> NewSparseShard(const Spec& spec, ShardOptimizer optimizer,
                                      uint32_t partitions, const std::shared_ptr<PagePool>& pool) {
  return std::make_unique<SparseShard>(spec, std::move(optimizer), partitions, pool);
}

}  // namespace gradwire::store
