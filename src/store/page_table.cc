#include "store/page_table.h"

#include <algorithm>
#include <list>
#include <utility>

#include "base/mutex.h"

namespace gradwire::store {

class RetiredPages {
 public:
  RetiredPages(std::shared_ptr<PagePool> pool, size_t page_bytes)
      : pool_(std::move(pool)), page_bytes_(page_bytes) {}

  uint64_t AddReader() {
    const MutexLock lock(mutex_);
    return readers_.emplace_back(Reader{.ticket = next_ticket_++}).ticket;
  }

  void DropReader(uint64_t ticket) {
    std::vector<std::byte*> unread;
    {
      const MutexLock lock(mutex_);
      const auto reader = std::ranges::find(readers_, ticket, &Reader::ticket);
      // An older reader may share this reader's pages. A newer one began after they were replaced.
      std::vector<std::byte*>& heir =
          reader == readers_.begin() ? unread : std::prev(reader)->pages;
      heir.insert(heir.end(), reader->pages.begin(), reader->pages.end());
      readers_.erase(reader);
    }
    for (std::byte* page : unread) pool_->Free(page, page_bytes_);
  }

  bool HasReaders() {
    const MutexLock lock(mutex_);
    return !readers_.empty();
  }

  // Frees the page once every reader that exists at this moment has been dropped.
  void Retire(std::byte* page) {
    const MutexLock lock(mutex_);
    if (readers_.empty()) {
      pool_->Free(page, page_bytes_);
    } else {
      readers_.back().pages.push_back(page);
    }
  }

 private:
  struct Reader {
    uint64_t ticket;
    std::vector<std::byte*> pages;  // The pages to keep until this reader and all older ones go.
  };

  const std::shared_ptr<PagePool> pool_;
  const size_t page_bytes_;
  Mutex mutex_;
  std::list<Reader> readers_ GW_GUARDED_BY(mutex_);  // Oldest first.
  uint64_t next_ticket_ GW_GUARDED_BY(mutex_) = 0;
};

FrozenPages::FrozenPages(std::vector<std::byte*> pages, std::shared_ptr<RetiredPages> retired)
    : pages_(std::move(pages)), retired_(std::move(retired)), ticket_(retired_->AddReader()) {}

FrozenPages::~FrozenPages() { retired_->DropReader(ticket_); }

PageTable::PageTable(std::shared_ptr<PagePool> pool, size_t page_bytes)
    : pool_(std::move(pool)), page_bytes_(page_bytes) {}

PageTable::~PageTable() {
  for (std::byte* page : pages_) {
    if (retired_ == nullptr) {
      pool_->Free(page, page_bytes_);
    } else {
      retired_->Retire(page);
    }
  }
}

FrozenPages PageTable::Freeze() {
  if (retired_ == nullptr) retired_ = std::make_shared<RetiredPages>(pool_, page_bytes_);
  shared_count_ = size();
  shared_.assign(shared_count_, true);
  return {pages_, retired_};
}

void PageTable::Unshare(size_t page) {
  if (!retired_->HasReaders()) {
    shared_count_ = 0;
    return;
  }
  std::byte* copy = pool_->Allocate(page_bytes_);
  std::copy_n(pages_[page], page_bytes_, copy);
  retired_->Retire(std::exchange(pages_[page], copy));
  shared_[page] = false;
}

}  // namespace gradwire::store
