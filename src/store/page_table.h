// A growing list of equal pages, which can be frozen for another thread to read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "store/page_pool.h"

namespace gradwire::store {

// The pages that a PageTable has replaced, kept for as long as a frozen copy may read them.
class RetiredPages;

// A PageTable's pages as they were at one moment. A frozen copy may outlive its PageTable.
class FrozenPages {
 public:
  FrozenPages(std::vector<std::byte*> pages, std::shared_ptr<RetiredPages> retired);
  FrozenPages(const FrozenPages&) = delete;
  FrozenPages& operator=(const FrozenPages&) = delete;
  ~FrozenPages();

  size_t size() const { return pages_.size(); }
  const std::byte* Read(size_t page) const { return pages_[page]; }

 private:
  std::vector<std::byte*> pages_;
  std::shared_ptr<RetiredPages> retired_;
  uint64_t ticket_;  // Identifies this copy among the readers of `retired_`.
};

class PageTable {
 public:
  PageTable(std::shared_ptr<PagePool> pool, size_t page_bytes);
  PageTable(const PageTable&) = delete;
  PageTable& operator=(const PageTable&) = delete;
  ~PageTable();

  size_t size() const { return pages_.size(); }
  uint64_t bytes() const { return size() * (page_bytes_ + sizeof(std::byte*)); }

  // Adds an uninitialized page.
  std::byte* Append() { return pages_.emplace_back(pool_->Allocate(page_bytes_)); }
  const std::byte* Read(size_t page) const { return pages_[page]; }
  // Copies the page first if a frozen copy shares it. The pointer is valid until the next Freeze.
  std::byte* Write(size_t page) {
    if (page < shared_count_ && shared_[page]) [[unlikely]]
      Unshare(page);
    return pages_[page];
  }

  // Copies a pointer for each page, and none of their bytes.
  FrozenPages Freeze();

 private:
  void Unshare(size_t page);

  std::shared_ptr<PagePool> pool_;
  size_t page_bytes_;
  std::vector<std::byte*> pages_;
  size_t shared_count_ = 0;   // No page with this index or a higher one is shared.
  std::vector<bool> shared_;  // Whether each page below `shared_count_` may be in a frozen copy.
  std::shared_ptr<RetiredPages> retired_;  // Null until the first Freeze.
};

}  // namespace gradwire::store
