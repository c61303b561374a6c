#include <algorithm>
#include <array>

#include "base/hash.h"
#include "base/limits.h"
#include "store/floats.h"
#include "store/half_rows.h"
#include "store/initializer.h"
#include "store/retention.h"
#include "store/sparse_snapshot.h"

namespace gradwire::store {
namespace {

constexpr size_t kBatchKeys = 128;
// One call of Tidy erases at most this many rows, and one of Vacate looks at this many pages.
constexpr size_t kTidiedRows = 256;
constexpr size_t kVacatedPages = 16;

// A row is its values, then its optimizer state.
class SparseShard final : public ShardBase {
 public:
  using ShardBase::ShardBase;

  uint64_t rows() const override { return store().size(); }
  uint64_t bytes() const override { return kept_.bytes(); }
  bool Has(uint64_t key) const override {
    return ReadLive(store().index().Find(key), kept_.Expired()) != nullptr;
  }
  RowEvents events() const override { return kept_.events(); }
  void SetEvents(RowEvents events) override { kept_.SetEvents(events); }
  bool TakeClipped() override { return std::exchange(clipped_, false); }

  void TakeSpec(const Spec& spec) override {
    kept_.EraseExpired(SIZE_MAX);
    ShardBase::TakeSpec(spec);
    kept_.ForEachStore([](RowStore& store) { store.changes().Clear(); });
  }

  const RowStore* row_store() const override { return &store(); }

  void Pull(Keys keys, std::span<float> out, const FoundRows& found) const override {
    const size_t dim = spec().options.dim;
    const std::optional<Marks> expired = kept_.Expired();
    InBatches(keys, found, [&](size_t first, Keys batch, const uint32_t* rows) {
      float* const values = out.data() + (first * dim);
      std::array<const float*, kBatchKeys> live;
      for (size_t i = 0; i < batch.size(); ++i) {
        live[i] = ReadLive(rows[i], expired);
        if (live[i] == nullptr) FillInitial(spec(), batch[i], {values + (i * dim), dim});
      }
      ReadValues(spec(), std::span(live).first(batch.size()), values);
    });
  }

  Status Push(Keys keys, std::span<const float> gradients, uint64_t step, const FoundRows& found,
              std::span<const uint32_t> uses) override {
    GW_ASSIGN(auto write, kept_.BeginWrite(keys, step, spec().options.admit_after));
    Update(keys, found, gradients, uses, step, write, [&](std::span<const RowRef> refs) {
      updater().Apply(refs, spec().options.dim, settings().learning_rate());
    });
    return {};
  }

  Status Set(Keys keys, std::span<const float> values, uint64_t step) override {
    GW_RETURN_IF_ERROR(CheckStorable(spec(), keys, values));
    GW_ASSIGN(auto write, kept_.BeginWrite(keys, step, 1));
    Write(keys, {}, values, {}, write, [&](std::span<const RowRef> refs) {
      for (const RowRef& ref : refs) StoreValues(ref.gradient, ref.values);
    });
    return {};
  }

  Status Add(Keys keys, std::span<const float> changes, uint64_t step) override {
    GW_ASSIGN(auto write, kept_.BeginWrite(keys, step, 1));
    Update(keys, {}, changes, {}, step, write, [dim = spec().options.dim](auto refs) {
      for (const RowRef& ref : refs) Accumulate({ref.values, dim}, {ref.gradient, dim});
    });
    return {};
  }

  bool Grows(Keys keys) const override {
    const uint64_t absent = std::ranges::count_if(
        keys, [this](uint64_t key) { return store().index().Find(key) == kNoRow; });
    return std::min(rows() + absent, definition().capacity.rows) > store().places();
  }

  void Erase(Keys keys) override { kept_.Erase(keys); }
  void Keep(Keys keys, uint64_t step) override { kept_.Keep(keys, step); }
  void Expire(Moment now) override { kept_.Expire(now); }
  bool HoldsExpired() const override { return kept_.Expired().has_value(); }

  bool Tidy() override {
    bool worked = kept_.EraseExpired(kTidiedRows) > 0;
    kept_.ForEachStore([&](RowStore& store) {
      store.ForgetFrozen();
      worked = worked || store.CompactSome();
    });
    kept_.BoundMemory();
    return worked;
  }

  std::optional<uint64_t> Vacate(uint64_t from) override {
    bool more = false;
    for (size_t page = from; page < from + kVacatedPages && (more || page == from); ++page) {
      more = false;
      kept_.ForEachStore([&](RowStore& store) { more |= store.Vacate(page); });
    }
    return more ? std::optional(from + kVacatedPages) : std::nullopt;
  }

  ScanPage Scan(uint64_t from) const override {
    const size_t dim = spec().options.dim;
    const size_t most = limits::kChunkBytes / (sizeof(uint64_t) + (dim * sizeof(float)));
    std::vector<IndexEntry> entries = store().index().InHashOrder(from, most + 1);
    ScanPage page;
    if (entries.size() > most) {
      page.next = Mix(entries.back().key);
      entries.pop_back();
    }
    const std::optional<Marks> expired = kept_.Expired();
    std::vector<const float*> live;
    for (const IndexEntry& entry : entries) {
      const float* row = ReadLive(entry.row, expired);
      if (row == nullptr) continue;
      live.push_back(row);
      page.keys.push_back(entry.key);
    }
    page.values.resize(live.size() * dim);
    ReadValues(spec(), live, page.values.data());
    return page;
  }

  std::unique_ptr<Snapshot> TakeSnapshot(Extent extent) override {
    return SnapshotOfAll(*this, kept_, extent);
  }

  void BeginPeriod(uint64_t save, std::span<const uint64_t> kept) override {
    kept_.ForEachStore([&](RowStore& store) { store.changes().Begin(save, kept); });
  }

  Status LoadChanges(uint64_t save, Keys written, Keys erased) override {
    kept_.ForEachStore([save](RowStore& store) { store.changes().Continue(save); });
    for (const uint64_t key : erased) change_log().NoteErased(key, kNoRow);
    for (const uint64_t key : written) {
      bool known = false;
      kept_.ForEachStore([&](RowStore& store) {
        const uint32_t row = store.index().Find(key);
        if (row != kNoRow) store.changes().NoteWritten(row);
        known |= row != kNoRow;
      });
      if (!known) return NoSuchKey(key);
    }
    return {};
  }

  Status LoadWhole(const RowBatch& batch) override {
    if (!Fits(batch)) return Misfit(batch);
    GW_RETURN_IF_ERROR(CheckStorable(spec(), batch.keys, batch.values));
    const size_t state = state_size();
    return kept_.Load(batch, [&](size_t i, float* row) {
      StoreValues(&batch.values[i * spec().options.dim], row);
      std::copy_n(batch.state.data() + (i * state), state, row + spec().stored_floats());
    });
  }

 private:
  const RowStore& store() const { return kept_.rows(); }
  // The logs of the rows and of the candidates always have the same periods.
  ChangeLog& change_log() override { return kept_.rows().changes(); }

  Changes ChangesIn(size_t first, size_t count, Extent extent) override {
    const auto sum = [&](RowStore* store) {
      return store == nullptr ? ChangeLog::Period()
                              : ChangeLog::Sum(store->changes().periods().subspan(first, count));
    };
    ChangeLog::Period rows = sum(&kept_.rows());
    ChangeLog::Period others = sum(kept_.candidates());
    rows.erased.insert(rows.erased.end(), others.erased.begin(), others.erased.end());
    return {
        rows.save,
        SnapshotOfSome(*this, kept_, extent, std::move(rows.written), std::move(others.written)),
        std::move(rows.erased)};
  }

  // Returns null for kNoRow, and for a row that has expired.
  const float* ReadLive(uint32_t row, const std::optional<Marks>& expired) const {
    if (row == kNoRow) return nullptr;
    const float* floats = store().Read(row);
    return expired && store().layout().HasExpired(floats, *expired) ? nullptr : floats;
  }

  // In half precision, this rounds to nearest.
  void StoreValues(const float* values, float* row) const {
    const SparseOptions& options = spec().options;
    if (!spec().keeps_halves()) return CopyRow(values, options.dim, row);
    Encode(options.storage, {values, options.dim},
           std::as_writable_bytes(std::span(row, spec().stored_floats())));
  }

  // Calls use(first, batch, rows) for one batch of `keys` after another, with the batch's rows.
  void InBatches(Keys keys, const FoundRows& found, const auto& use) const {
    const bool known = found.store == &store() && found.version == store().version();
    RowFinder finder;
    for (size_t first = 0; first < keys.size(); first += kBatchKeys) {
      const Keys batch = keys.subspan(first, std::min(kBatchKeys, keys.size() - first));
      finder.Clear();
      const uint32_t* rows = known ? found.rows + first : finder.Add(store(), batch).rows;
      finder.Finish();
      use(first, batch, rows);
    }
  }

  // Finds or makes the row of each key, and hands the rows to `apply` a batch at a time.
  void Write(Keys keys, const FoundRows& found, std::span<const float> floats,
             std::span<const uint32_t> uses, Retention::Write& write, const auto& apply) {
    RowStore& rows = kept_.rows();
    const size_t dim = spec().options.dim;
    const size_t state_offset = spec().stored_floats();
    const bool marked = !rows.layout().kept().empty();
    std::array<RowRef, kBatchKeys> refs;
    std::array<uint32_t, kBatchKeys> numbers;
    InBatches(keys, found, [&](size_t first, Keys batch, const uint32_t* known) {
      // A new row may move others, so all are made before any address is taken.
      for (size_t i = 0; i < batch.size(); ++i)
        numbers[i] = known[i] != kNoRow ? known[i] : FindOrAdmit(batch[i], write);
      for (size_t i = 0; marked && i < batch.size(); ++i) {
        if (numbers[i] != kNoRow) rows.PrefetchRanks(numbers[i]);
      }
      size_t count = 0;
      for (size_t i = 0; i < batch.size(); ++i) {
        const uint32_t row = numbers[i];
        if (row == kNoRow) continue;
        if (marked) kept_.Touch(row, write, uses.empty() ? 1 : uses[first + i]);
        float* values = rows.Write(row);
        numbers[count] = row;
        refs[count++] = {values, values + state_offset, &floats[(first + i) * dim]};
      }
      rows.changes().NoteWritten(std::span(numbers).first(count));
      apply(std::span<const RowRef>(refs).first(count));
    });
    kept_.EndWrite(write);
  }

  // As Write, for an `apply` that computes with fp32 values whatever the storage is.
  void Update(Keys keys, const FoundRows& found, std::span<const float> floats,
              std::span<const uint32_t> uses, uint64_t step, Retention::Write& write,
              const auto& apply) {
    if (!spec().keeps_halves()) return Write(keys, found, floats, uses, write, apply);
    const size_t dim = spec().options.dim;
    const uint64_t seed = Mix(spec().seed() ^ Mix(kept_.NumberUpdate(step)));
    HalfUpdate halves(spec());
    size_t place = 0;  // That of the row's key, which goes with its gradient.
    Write(keys, found, floats, uses, write, [&](std::span<const RowRef> refs) {
      while (!refs.empty()) {
        const std::span<const RowRef> wide = halves.Widen(refs);
        apply(wide);
        std::array<uint32_t, HalfUpdate::kRows> seeds;
        for (size_t i = 0; i < wide.size(); ++i) {
          while (&floats[place * dim] != wide[i].gradient) ++place;
          seeds[i] = Mix(seed ^ keys[place]);
        }
        clipped_ |= halves.Narrow(seeds);
        refs = refs.subspan(wide.size());
      }
    });
  }

  // For a key that had no row when it was looked up. Returns kNoRow if it stays a candidate.
  uint32_t FindOrAdmit(uint64_t key, Retention::Write& write) {
    if (const uint32_t row = store().index().Find(key); row != kNoRow) return row;
    const uint32_t row = kept_.Admit(key, write);
    if (row == kNoRow) return row;
    float* floats = kept_.rows().Write(row);
    std::fill(floats, floats + store().layout().floats(), 0.0F);
    if (spec().keeps_halves()) {
      PooledVector<float> initial(spec().options.dim);
      FillInitial(spec(), key, initial);
      StoreValues(initial.data(), floats);
    } else {
      FillInitial(spec(), key, {floats, spec().options.dim});
    }
    return row;
  }

  bool Fits(const RowBatch& batch) const {
    const size_t count = batch.keys.size();
    const bool of_rows = batch.sightings.empty();
    const auto all_or_none = [count](const auto& marks) {
      return marks.empty() || marks.size() == count;
    };
    return (of_rows || (spec().admits() && batch.sightings.size() == count)) &&
           batch.values.size() == (of_rows ? count * spec().options.dim : 0) &&
           batch.state.size() == (of_rows ? count * state_size() : 0) &&
           batch.stamps.size() == (spec().evicts() || !of_rows ? count : 0) &&
           all_or_none(batch.ages) && all_or_none(batch.uses);
  }

  Retention kept_{*this};
  bool clipped_ = false;
};

}  // namespace

std::unique_ptr<Shard> NewSparseShard(std::shared_ptr<const Definition> definition,
                                      std::shared_ptr<const ShardOptimizer> optimizer) {
  return std::make_unique<SparseShard>(std::move(definition), std::move(optimizer));
}

}  // namespace gradwire::store
