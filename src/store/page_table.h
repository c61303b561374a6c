// A list of pages, which can be frozen for another thread to read. All pages have the same size,
// except that the last may be smaller.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "store/page_pool.h"

namespace gradwire::store {

// The pages that a PageTable has replaced, kept for as long as a frozen copy may read them.
class RetiredPages;

// A PageTable's pages as they were at one moment. A frozen copy may outlive its PageTable, and
// keeps the pool alive.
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
  // The pool must outlive the table.
  PageTable(PagePool& pool, size_t page_bytes);
  PageTable(const PageTable&) = delete;
  PageTable& operator=(const PageTable&) = delete;
  ~PageTable();

  PagePool& pool() const { return pool_; }
  size_t size() const { return pages_.size(); }
  size_t last_bytes() const { return last_bytes_; }
  uint64_t bytes() const { return BytesOf(size(), page_bytes_, last_bytes_); }
  static uint64_t BytesOf(uint64_t pages, size_t page_bytes, size_t last_bytes);

  // Adds an uninitialized page. The pages so far must all be whole.
  std::byte* Append(size_t bytes);
  // Replaces the last page by one of another size, which begins with the same bytes.
  std::byte* ResizeLast(size_t bytes);
  // The last page takes the place of this one. Unless it is this one, it must be whole.
  void Remove(size_t page);
  // Moves the page if the pool wants its block back, and no frozen copy may read it.
  bool Vacate(size_t page);

  const std::byte* Read(size_t page) const { return pages_[page]; }
  // Copies the page first if a frozen copy shares it. The pointer is valid until the next Freeze.
  std::byte* Write(size_t page);
  // Frozen copies see this write, so the caller must keep them from the bytes that it changes.
  std::byte* WriteInPlace(size_t page) { return pages_[page]; }

  // Copies a pointer for each page, and none of their bytes.
  FrozenPages Freeze();
  // Frees what the table keeps for frozen copies, if they have all gone.
  void ForgetFrozen();

 private:
  struct Sharing {
    std::shared_ptr<RetiredPages> retired;
    std::vector<bool> shared;  // Whether each page may be in a frozen copy.
  };

  size_t BytesIn(size_t page) const { return page + 1 == size() ? last_bytes_ : page_bytes_; }
  bool IsFrozen();
  void Replace(size_t page, size_t bytes);
  void Release(size_t page);

  PagePool& pool_;
  uint32_t page_bytes_;
  uint32_t last_bytes_ = 0;
  std::vector<std::byte*> pages_;
  std::unique_ptr<Sharing> sharing_;  // Null unless a frozen copy may exist.
};

}  // namespace gradwire::store
