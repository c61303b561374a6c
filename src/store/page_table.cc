#include "store/page_table.h"

#include <algorithm>
#include <list>
#include <utility>

#include "base/mutex.h"

namespace gradwire::store {

class RetiredPages {
 public:
  explicit RetiredPages(std::shared_ptr<PagePool> pool) : pool_(std::move(pool)) {}

  uint64_t AddReader() {
    const MutexLock lock(mutex_);
    return readers_.emplace_back(Reader{.ticket = next_ticket_++}).ticket;
  }

  void DropReader(uint64_t ticket) {
    std::vector<Page> unread;
    {
      const MutexLock lock(mutex_);
      const auto reader = std::ranges::find(readers_, ticket, &Reader::ticket);
      // An older reader may share this reader's pages. A newer one began after they were replaced.
      std::vector<Page>& heir = reader == readers_.begin() ? unread : std::prev(reader)->pages;
      heir.insert(heir.end(), reader->pages.begin(), reader->pages.end());
      readers_.erase(reader);
      for (const Page page : unread) held_.Set(held_.bytes() - page.size());
    }
    for (const Page page : unread) pool_->Free(page.data(), page.size());
  }

  bool HasReaders() {
    const MutexLock lock(mutex_);
    return !readers_.empty();
  }

  // Frees the page once every reader that exists at this moment has been dropped.
  void Retire(std::span<std::byte> page) {
    const MutexLock lock(mutex_);
    if (readers_.empty()) {
      pool_->Free(page.data(), page.size());
    } else {
      readers_.back().pages.push_back(page);
      held_.Set(held_.bytes() + page.size());
    }
  }

 private:
  using Page = std::span<std::byte>;
  struct Reader {
    uint64_t ticket;
    std::vector<Page> pages;  // The pages to keep until this reader and all older ones go.
  };

  const std::shared_ptr<PagePool> pool_;
  Mutex mutex_;
  std::list<Reader> readers_ GW_GUARDED_BY(mutex_);  // Oldest first.
  HeldBytes held_ GW_GUARDED_BY(mutex_){*pool_};
  uint64_t next_ticket_ GW_GUARDED_BY(mutex_) = 0;
};

FrozenPages::FrozenPages(std::vector<std::byte*> pages, std::shared_ptr<RetiredPages> retired)
    : pages_(std::move(pages)), retired_(std::move(retired)), ticket_(retired_->AddReader()) {}

FrozenPages::~FrozenPages() { retired_->DropReader(ticket_); }

PageTable::PageTable(PagePool& pool, size_t page_bytes) : pool_(pool), page_bytes_(page_bytes) {}

PageTable::~PageTable() {
  for (size_t page = 0; page < size(); ++page) Release(page);
  pool_.NoteOwnerGone();
}

uint64_t PageTable::BytesOf(uint64_t pages, size_t page_bytes, size_t last_bytes) {
  if (pages == 0) return 0;
  return ((pages - 1) * PooledBytes(page_bytes)) + PooledBytes(last_bytes) +
         (pages * sizeof(std::byte*));
}

std::byte* PageTable::Append(size_t bytes) {
  if (sharing_ != nullptr) sharing_->shared.push_back(false);
  pages_.push_back(pool_.Allocate(bytes));
  last_bytes_ = bytes;
  return pages_.back();
}

std::byte* PageTable::ResizeLast(size_t bytes) {
  if (PooledBytes(bytes) != PooledBytes(last_bytes_)) Replace(size() - 1, bytes);
  last_bytes_ = bytes;
  return pages_.back();
}

void PageTable::Remove(size_t page) {
  Release(page);
  pages_[page] = pages_.back();
  pages_.pop_back();
  last_bytes_ = page_bytes_;
  if (size() < pages_.capacity() / 4) pages_.shrink_to_fit();
  if (sharing_ == nullptr) return;
  sharing_->shared[page] = sharing_->shared.back();
  sharing_->shared.pop_back();
}

bool PageTable::Vacate(size_t page) {
  if (!pool_.IsToBeMoved(pages_[page]) || IsFrozen()) return false;
  Replace(page, BytesIn(page));
  return true;
}

std::byte* PageTable::Write(size_t page) {
  if (sharing_ != nullptr && sharing_->shared[page] && IsFrozen()) Replace(page, BytesIn(page));
  return pages_[page];
}

FrozenPages PageTable::Freeze() {
  if (sharing_ == nullptr) {
    sharing_ = std::make_unique<Sharing>(
        Sharing{std::make_shared<RetiredPages>(pool_.shared_from_this())});
  }
  sharing_->shared.assign(size(), true);
  return {pages_, sharing_->retired};
}

void PageTable::ForgetFrozen() {
  if (sharing_ != nullptr && !sharing_->retired->HasReaders()) sharing_.reset();
}

bool PageTable::IsFrozen() {
  ForgetFrozen();
  return sharing_ != nullptr;
}

void PageTable::Replace(size_t page, size_t bytes) {
  std::byte* copy = pool_.Allocate(bytes);
  std::copy_n(pages_[page], std::min(bytes, BytesIn(page)), copy);
  Release(page);
  pages_[page] = copy;
  if (sharing_ != nullptr) sharing_->shared[page] = false;
}

void PageTable::Release(size_t page) {
  if (sharing_ != nullptr && sharing_->shared[page]) {
    sharing_->retired->Retire({pages_[page], BytesIn(page)});
  } else {
    pool_.Free(pages_[page], BytesIn(page));
  }
}

}  // namespace gradwire::store
