#include "store/retention.h"

#include <algorithm>
#include <unordered_map>

#include "base/limits.h"
#include "base/text.h"
#include "store/stamp.h"

namespace gradwire::store {
namespace {

// A shard remembers as many erasures as it has keys, and this many more. Past that, its rows are
// cheaper to save than its changes.
constexpr uint64_t kSpareErasures = 1024;
// A shard that was restored past its cap evicts, at each write, this many more keys than it writes.
constexpr size_t kExtraEvictions = 1024;

}  // namespace

Retention::Retention(const ShardBase& shard)
    : shard_(shard), rows_(*shard.definition().pool, LayoutOfRows(spec(), shard.state_size())) {
  if (spec().admits())
    candidates_ = std::make_unique<RowStore>(*shard.definition().pool, LayoutOfCandidates(spec()));
}

void Retention::Expire(Moment now) {
  // A restore may turn the steps back, which must bring no row back.
  if (now.step < now_.step || now.time < now_.time) EraseExpired(SIZE_MAX);
  now_ = now;
}

Marks Retention::Oldest() const {
  Marks oldest;
  if (!now_.expires) return oldest;
  if (const uint64_t steps = spec().options.evict_idle_steps; steps > 0 && now_.step > steps)
    oldest[Mark::kStamp] = StampOf(now_.step - steps);
  if (spec().expires_by_time())
    oldest[Mark::kTime] = TimeMark(now_.time, spec().idle_milliseconds());
  return oldest;
}

// Unless a cap evicts in the order of writes, a stamp is only the step. The stored rows then do not
// depend on how writes interleave, or on how they are split among partitions.
uint64_t Retention::NextStamp(uint64_t step) {
  return spec().orders_writes() ? clocks_.stamp = StampAfter(clocks_.stamp, step) : StampOf(step);
}

Marks Retention::MarksOfWrite(uint64_t stamp) const {
  Marks marks;
  marks[Mark::kStamp] = std::max(stamp, Oldest()[Mark::kStamp]);
  marks[Mark::kTime] = TimeMark(now_.time);
  return marks;
}

std::optional<Marks> Retention::ExpiredIfAny() const {
  const Marks oldest = Oldest();
  if (rows_.ExpiredKey(oldest) || (candidates_ && candidates_->ExpiredKey(oldest))) return oldest;
  return std::nullopt;
}

size_t Retention::EraseExpired(size_t most) {
  const std::optional<Marks> oldest = Expired();
  if (!oldest) return 0;
  size_t erased = 0;
  ForEachStore([&](RowStore& store) {
    while (erased < most && EraseOneExpired(store, *oldest)) ++erased;
  });
  return erased;
}

bool Retention::EraseOneExpired(RowStore& store, const Marks& oldest) {
  const std::optional<uint64_t> key = store.ExpiredKey(oldest);
  if (key) Evict(store, *key);
  return key.has_value();
}

void Retention::Evict(RowStore& store, uint64_t key) {
  store.Erase(key);
  if (&store == &rows_) ++events_.evictions;
}

Result<Retention::Write> Retention::BeginWrite(Keys keys, uint64_t step, uint32_t admit_after) {
  if (const std::optional<Marks> oldest = Expired()) {
    ForEachStore([&](RowStore& store) {
      for (const uint64_t key : keys) {
        const uint32_t row = store.index().Find(key);
        if (row != kNoRow && store.layout().HasExpired(store.Read(row), *oldest)) Evict(store, key);
      }
      // Then either no expired row is left, or each new row takes the place of one.
      for (size_t left = keys.size(); left > 0 && EraseOneExpired(store, *oldest);) --left;
    });
  }
  GW_RETURN_IF_ERROR(CheckRoom(keys, admit_after));
  return Write{
      .marks = MarksOfWrite(NextStamp(step)), .admit_after = admit_after, .keys = keys.size()};
}

uint32_t Retention::Admit(uint64_t key, Write& write) {
  ++write.unknown_keys;
  const uint32_t seen = Sightings(key);
  if (seen < write.admit_after - 1) {
    Record(key, seen + 1, write.marks);
    return kNoRow;
  }
  Marks marks = write.marks;
  if (seen > 0) {
    candidates_->Erase(key);
    marks[Mark::kUse] = AddUses(0, seen, clocks_.use);
  }
  ++events_.admissions;
  return rows_.Insert(key, marks);
}

void Retention::Touch(uint32_t row, const Write& write, uint32_t uses) {
  Marks marks = write.marks;
  if (rows_.layout().kept().Has(Mark::kUse))
    marks[Mark::kUse] =
        AddUses(rows_.layout().MarkIn(rows_.Read(row), Mark::kUse), uses, clocks_.use);
  rows_.Raise(row, marks);
}

void Retention::EndWrite(const Write& write) {
  if (spec().counts_uses()) {
    clocks_.use = UseClockAfter(clocks_.use, write.keys - write.unknown_keys, write.unknown_keys,
                                capacity().rows);
  }
  const size_t most_evictions = write.keys + kExtraEvictions;
  if (spec().options.evict_at_cap)
    ShrinkTo(rows_, capacity().rows, spec().counts_uses() ? Mark::kUse : Mark::kStamp,
             most_evictions);
  if (write.admit_after > 1 && spec().options.max_bytes > 0)
    ShrinkTo(*candidates_, capacity().candidates, Mark::kStamp, most_evictions);
  BoundMemory();
}

void Retention::ShrinkTo(RowStore& store, uint64_t most, Mark order, size_t most_evictions) {
  const Marks oldest = Oldest();
  while (store.size() > most && EraseOneExpired(store, oldest)) {
  }
  for (; store.size() > most && most_evictions > 0; --most_evictions)
    Evict(store, store.LowestKey(order));
}

uint64_t Retention::NumberUpdate(uint64_t step) {
  return clocks_.update = StampAfter(clocks_.update, step + 1);
}

Status Retention::CheckRoom(Keys keys, uint32_t admit_after) {
  const uint64_t most = capacity().rows;
  if (rows_.size() + keys.size() <= most || spec().options.evict_at_cap) return {};
  const Marks oldest = Oldest();
  while (rows_.size() + keys.size() > most && EraseOneExpired(rows_, oldest)) {
  }
  std::unordered_map<uint64_t, uint64_t> absent;
  for (const uint64_t key : keys) {
    if (rows_.index().Find(key) == kNoRow) ++absent[key];
  }
  const uint64_t added = std::ranges::count_if(absent, [&](const auto& key_and_count) {
    return Sightings(key_and_count.first) + key_and_count.second >= admit_after;
  });
  return added == 0 || rows_.size() + added <= most ? Status() : Full(added, most);
}

Status Retention::Full(uint64_t added, uint64_t most) const {
  const std::string fix = most == limits::kShardRows
                              ? "give the job more partitions"
                              : StrCat("raise max_bytes (", spec().options.max_bytes,
                                       "), set evict_at_cap or evict_idle_steps, or erase rows");
  return Fail(Code::kResourceExhausted, "table ", Quote(spec().name), " has no room for ", added,
              " new rows in a partition that holds ", rows_.size(), " of at most ", most, "; ",
              fix);
}

uint32_t Retention::Sightings(uint64_t key) const {
  const uint32_t row = candidates_ ? candidates_->index().Find(key) : kNoRow;
  return row == kNoRow ? 0 : SightingsIn(candidates_->Read(row));
}

void Retention::Record(uint64_t key, uint32_t sightings, const Marks& marks) {
  uint32_t row = candidates_->index().Find(key);
  if (row == kNoRow) row = candidates_->Insert(key, marks);
  candidates_->Raise(row, marks);
  std::memcpy(candidates_->Write(row), &sightings, sizeof(sightings));
  candidates_->changes().NoteWritten(row);
}

void Retention::Forget(uint64_t key) {
  ForEachStore([key](RowStore& store) { store.Erase(key); });
}

void Retention::Keep(Keys keys, uint64_t step) {
  if (!spec().evicts()) return;
  const Marks oldest = Oldest();
  // A synchronous table must not depend on the order of a step's keeps, or on their repetition
  // after a restore or a restart. So they share a stamp, and only the first counts as a use.
  const Write write{.marks = MarksOfWrite(spec().synchronous() ? StampOf(step) : NextStamp(step))};
  const uint64_t stamp = write.marks[Mark::kStamp];
  if (spec().orders_writes()) clocks_.stamp = std::max(clocks_.stamp, stamp);
  for (const uint64_t key : keys) {
    const uint32_t row = rows_.index().Find(key);
    if (row == kNoRow || rows_.layout().HasExpired(rows_.Read(row), oldest)) continue;
    const bool is_use =
        spec().counts_uses() && rows_.layout().MarkIn(rows_.Read(row), Mark::kStamp) < stamp;
    is_use ? Touch(row, write, 1) : rows_.Raise(row, write.marks);
    rows_.changes().NoteWritten(row);
  }
  BoundMemory();
}

void Retention::Erase(Keys keys) {
  for (const uint64_t key : keys) Forget(key);
  BoundMemory();
}

// A shard that would be over its cap gives up what it can spare: first its gaps, and then what it
// knows of the changes since earlier saves, which only makes its next save whole.
void Retention::BoundMemory() {
  const uint64_t candidates = candidates_ ? candidates_->size() : 0;
  const auto over_cap = [&] {
    return spec().options.max_bytes > 0 && bytes() > capacity().bytes &&
           rows_.size() <= capacity().rows && candidates <= capacity().candidates;
  };
  const auto erasures = [this] {
    return rows_.changes().erasures() + (candidates_ ? candidates_->changes().erasures() : 0);
  };
  if (over_cap()) ForEachStore([](RowStore& store) { store.Pack(); });
  while (!rows_.changes().empty() &&
         (erasures() > rows_.size() + candidates + kSpareErasures || over_cap())) {
    ForEachStore([](RowStore& store) { store.changes().ForgetOldest(); });
  }
}

Status Retention::Load(const RowBatch& batch, const std::function<void(size_t, float*)>& fill) {
  RowStore& store = batch.sightings.empty() ? rows_ : *candidates_;
  if (store.size() + batch.keys.size() > limits::kShardRows)
    return Full(batch.keys.size(), limits::kShardRows);
  clocks_.update = std::max(clocks_.update, batch.clocks.update);
  clocks_.use = std::clamp(batch.clocks.use, clocks_.use, kHighestUse);
  if (spec().orders_writes()) {
    clocks_.stamp = std::max(clocks_.stamp, batch.clocks.stamp);
    for (const uint64_t stamp : batch.stamps) clocks_.stamp = std::max(clocks_.stamp, stamp);
  }
  for (size_t i = 0; i < batch.keys.size(); ++i) {
    Marks marks;
    marks[Mark::kStamp] = batch.stamps.empty() ? 0 : batch.stamps[i];
    marks[Mark::kTime] = TimeMark(now_.time, batch.ages.empty() ? 0 : batch.ages[i]);
    marks[Mark::kUse] = batch.uses.empty() ? clocks_.use : std::min(batch.uses[i], kHighestUse);
    Forget(batch.keys[i]);
    if (batch.sightings.empty()) {
      fill(i, rows_.Write(rows_.Insert(batch.keys[i], marks)));
    } else {
      Record(batch.keys[i], batch.sightings[i], marks);
    }
  }
  return {};
}

}  // namespace gradwire::store
