#include "store/row_store.h"

#include <algorithm>
#include <cstring>

namespace gradwire::store {
namespace {

constexpr uint64_t kVacantKey = Ranking::KeyOf(Ranking::kVacant);
constexpr uint64_t kVacantMark = Ranking::MarkOf(Ranking::kVacant);
constexpr Marks kVacantMarks = {{kVacantMark, kVacantMark, kVacantMark}};

}  // namespace

RowStore::RowStore(PagePool& pool, RowLayout layout)
    : layout_(layout), index_(pool), pages_(pool, layout.page_bytes()) {}

uint64_t RowStore::bytes() const {
  return index_.bytes() + pages_.bytes() + changes_.bytes() + ((end_ - size()) * sizeof(uint32_t)) +
         (layout_.ranked().size() * Ranking::BytesFor(end_));
}

uint64_t RowStore::MostBytes(const RowLayout& layout, uint64_t rows) {
  if (rows == 0) return 0;
  const size_t last_bytes = layout.OffsetOf(rows - 1) + layout.row_bytes();
  return RowIndex::MostBytes(rows) +
         PageTable::BytesOf(layout.PageOf(rows - 1) + 1, layout.page_bytes(), last_bytes) +
         (layout.ranked().size() * Ranking::BytesFor(rows));
}

void RowStore::KeepForFrozen(uint32_t row) {
  std::erase_if(*frozen_, [&](const std::weak_ptr<FrozenRows>& weak) {
    const auto frozen = weak.lock();
    if (frozen != nullptr) frozen->Keep(row, pages_);
    return frozen == nullptr;
  });
  if (frozen_->empty()) frozen_.reset();
}

void RowStore::ForgetFrozen() {
  if (frozen_ != nullptr &&
      std::ranges::all_of(*frozen_, [](const auto& weak) { return weak.expired(); }))
    frozen_.reset();
  pages_.ForgetFrozen();
  index_.ForgetFrozen();
}

std::shared_ptr<const FrozenRows> RowStore::Freeze() {
  if (frozen_ == nullptr) frozen_ = std::make_unique<std::vector<std::weak_ptr<FrozenRows>>>();
  std::erase_if(*frozen_, [](const auto& weak) { return weak.expired(); });
  auto frozen = frozen_->empty() ? nullptr : frozen_->back().lock();
  if (frozen != nullptr && frozen->is_current()) return frozen;
  frozen = std::make_shared<FrozenRows>(layout_, index_, pages_, end_);
  frozen_->push_back(frozen);
  return frozen;
}

Marks RowStore::MarksOf(uint32_t row) const {
  Marks marks;
  for (const Mark mark : kAllMarks) {
    if (layout_.kept().Has(mark)) marks[mark] = layout_.MarkIn(Read(row), mark);
  }
  return marks;
}

void RowStore::Raise(uint32_t row, const Marks& marks) {
  float* floats = Write(row);
  const uint64_t key = layout_.KeyIn(floats);
  for (const Mark mark : kAllMarks) {
    const uint64_t old = layout_.kept().Has(mark) ? layout_.MarkIn(floats, mark) : kVacantMark;
    if (marks[mark] <= old) continue;
    layout_.SetMark(floats, mark, marks[mark]);
    Rerank(row, mark, Ranking::EntryOf(old, key), Ranking::EntryOf(marks[mark], key));
  }
}

void RowStore::Relabel(uint32_t row, uint64_t key, const Marks& marks) {
  float* floats = Write(row);
  if (layout_.kept().empty()) return;
  const uint64_t old_key = layout_.KeyIn(floats);
  layout_.SetKey(floats, key);
  for (const Mark mark : kAllMarks) {
    if (!layout_.kept().Has(mark)) continue;
    const uint64_t old = layout_.MarkIn(floats, mark);
    layout_.SetMark(floats, mark, marks[mark]);
    Rerank(row, mark, Ranking::EntryOf(old, old_key), Ranking::EntryOf(marks[mark], key));
  }
}

inline void RowStore::Rerank(uint32_t row, Mark mark, Ranking::Entry before, Ranking::Entry after) {
  if (!layout_.ranked().Has(mark)) return;
  RankingOf(mark).Change(row, before, after, [this, mark](uint32_t first) {
    const uint32_t end = std::min(first + Ranking::kGroup, end_);
    for (uint32_t other = first; other < end; ++other)
      __builtin_prefetch(Read(other) + layout_.floats() + 2);
    Ranking::Entry lowest = Ranking::kVacant;
    for (uint32_t other = first; other < end; ++other) {
      const float* floats = Read(other);
      lowest =
          std::min(lowest, Ranking::EntryOf(layout_.MarkIn(floats, mark), layout_.KeyIn(floats)));
    }
    return lowest;
  });
}

uint32_t RowStore::Insert(uint64_t key, const Marks& marks) {
  ++version_;
  const uint32_t row = TakePlace();
  index_.Insert(key, row);
  changes_.NoteWritten(row);
  Relabel(row, key, marks);
  return row;
}

uint32_t RowStore::TakePlace() {
  if (gaps_ != nullptr) {
    if (const uint32_t gap = TakeGap(); gap != kNoRow) return gap;
    GiveUpCompaction();
    if (const uint32_t gap = TakeGap(); gap != kNoRow) return gap;
  }
  const uint32_t row = end_;
  layout_.Extend(pages_, row);
  SetEnd(row + 1);
  if (layout_.kept().empty()) return row;
  float* floats = Write(row);
  layout_.SetKey(floats, kVacantKey);
  for (const Mark mark : kAllMarks) {
    if (layout_.kept().Has(mark)) layout_.SetMark(floats, mark, kVacantMark);
  }
  return row;
}

uint32_t RowStore::TakeGap() {
  while (!gaps_->usable.empty()) {
    const uint32_t gap = gaps_->usable.back();
    gaps_->usable.pop_back();
    if (gap < gaps_->limit) return gap;
    gaps_->beyond.push_back(gap);
  }
  return kNoRow;
}

void RowStore::SetEnd(uint32_t end) {
  const bool same_groups = end == end_ + 1 && end_ % Ranking::kGroup != 0;
  end_ = end;
  if (layout_.ranked().empty() || same_groups) return;
  if (rankings_ == nullptr) rankings_ = std::make_unique<Rankings>();
  for (const Mark mark : kAllMarks) {
    if (layout_.ranked().Has(mark)) RankingOf(mark).Resize(end);
  }
}

void RowStore::Erase(uint64_t key) {
  const uint32_t row = index_.Erase(key);
  if (row == kNoRow) return;
  changes_.NoteErased(key, row);
  if (gaps_ == nullptr) gaps_ = std::make_unique<Gaps>();
  ++gaps_->erasures;
  LeaveGap(row);
}

void RowStore::LeaveGap(uint32_t row) {
  ++version_;
  numbering_ = pages_.pool().NewNumber();
  Relabel(row, kVacantKey, kVacantMarks);
  (row < gaps_->limit ? gaps_->usable : gaps_->beyond).push_back(row);
}

std::optional<uint64_t> RowStore::ExpiredKey(const Marks& oldest) const {
  if (rankings_ == nullptr) return std::nullopt;
  for (const Mark mark : kAllMarks) {
    if (const Ranking::Entry lowest = RankingOf(mark).lowest();
        Ranking::MarkOf(lowest) < oldest[mark])
      return Ranking::KeyOf(lowest);
  }
  return std::nullopt;
}

bool RowStore::CompactSome() {
  if (gaps_ == nullptr) return false;
  if (!gaps_->sweep) {
    const uint64_t needed = MostBytes(layout_, size());
    if (gaps_->erasures <= size() / 16 || bytes() - changes_.bytes() <= needed + (needed / 16))
      return false;
    // The rows that are added meanwhile need gaps too.
    BeginCompaction(size() + (size() / 32));
  }
  ContinueCompaction();
  return true;
}

void RowStore::Pack() {
  if (gaps_ != nullptr) {
    GiveUpCompaction();
    BeginCompaction(size());
    while (gaps_ != nullptr && gaps_->sweep) ContinueCompaction();
  }
  TrimPages();
}

void RowStore::TrimPages() {
  const size_t pages = end_ == 0 ? 0 : layout_.PageOf(end_ - 1) + 1;
  while (pages_.size() > pages) pages_.Remove(pages_.size() - 1);
  if (end_ > 0) pages_.ResizeLast(layout_.OffsetOf(end_ - 1) + layout_.row_bytes());
}

void RowStore::BeginCompaction(uint64_t limit) {
  gaps_->erasures = 0;
  gaps_->sweep = 0;
  gaps_->limit = std::min<uint64_t>(limit, end_);
}

void RowStore::GiveUpCompaction() {
  Gaps& gaps = *gaps_;
  if (!gaps.sweep) return;
  gaps.erasures += end_ - size();
  gaps.sweep.reset();
  gaps.limit = kNoRow;
  gaps.usable.insert(gaps.usable.end(), gaps.beyond.begin(), gaps.beyond.end());
  gaps.beyond = {};
}

void RowStore::ContinueCompaction() {
  // Only new rows can have taken the gaps that the rows beyond the limit need.
  if (size() > gaps_->limit) return GiveUpCompaction();
  Gaps& gaps = *gaps_;
  gaps.sweep = index_.Sweep(gaps.sweep.value_or(0), gaps.limit,
                            [this](uint32_t row) { return MoveDown(row); });
  if (gaps.sweep) return;

  SetEnd(std::exchange(gaps.limit, kNoRow));
  TrimPages();
  changes_.Truncate(end_);
  std::erase_if(gaps.usable, [this](uint32_t gap) { return gap >= end_; });
  gaps.usable.shrink_to_fit();
  gaps.beyond = std::vector<uint32_t>();
  if (gaps.usable.empty() && gaps.erasures == 0) gaps_.reset();
}

uint32_t RowStore::MoveDown(uint32_t row) {
  const uint32_t gap = TakeGap();
  std::memcpy(Write(gap), Read(row), layout_.floats() * sizeof(float));
  changes_.NoteMoved(row, gap);
  const uint64_t key = layout_.kept().empty() ? 0 : layout_.KeyIn(Read(row));
  const Marks marks = MarksOf(row);
  LeaveGap(row);
  Relabel(gap, key, marks);
  return gap;
}

bool RowStore::Vacate(size_t page) {
  if (page < pages_.size()) pages_.Vacate(page);
  if (page < index_.pages()) index_.Vacate(page);
  return page < std::max(pages_.size(), index_.pages());
}

}  // namespace gradwire::store
