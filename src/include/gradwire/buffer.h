#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace gradwire {

namespace internal {
struct BufferOwners;
}

// Shared bytes. Copies and slices refer to the same memory, which lives until the last one is gone,
// so the library sends a Buffer without copying it.
//
// Do not change the bytes while a call that was given them is pending. After a call that failed
// they may still be queued for sending: wait for unique(), or use a new Buffer. A handler in the
// same process may receive the very same memory.
//
// As with a shared_ptr, threads may use their own copies at once, and nothing guards the bytes.
class Buffer {
 public:
  Buffer() = default;
  // Shares `size` bytes at `data`, which `owner` keeps alive. The last reference may be dropped on
  // any thread, so the owner's destructor must not block.
  Buffer(std::shared_ptr<void> owner, void* data, size_t size)
      : data_(std::move(owner), static_cast<std::byte*>(data)), size_(size) {}

  Buffer(const Buffer&) = default;
  Buffer& operator=(const Buffer&) = default;
  Buffer(Buffer&& other) noexcept
      : data_(std::move(other.data_)), size_(std::exchange(other.size_, 0)) {}
  Buffer& operator=(Buffer&& other) noexcept {
    data_ = std::move(other.data_);
    size_ = std::exchange(other.size_, 0);
    return *this;
  }
  ~Buffer() = default;

  // Uninitialized bytes. Like every Buffer that the library makes, they are aligned to 8.
  static Buffer Allocate(size_t size);
  static Buffer Copy(std::span<const std::byte> bytes);
  static Buffer Copy(std::string_view text) { return Copy(std::as_bytes(std::span(text))); }
  // Takes the vector's memory over, without a copy.
  template <typename T>
  static Buffer Adopt(std::vector<T> values) {
    auto owner = std::make_shared<std::vector<T>>(std::move(values));
    return {owner, owner->data(), owner->size() * sizeof(T)};
  }

  std::byte* data() const { return data_.get(); }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::span<std::byte> bytes() const { return {data(), size_}; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data()), size_}; }
  // The whole elements of type T that fit. A slice must begin where a T may.
  template <typename T>
  std::span<T> as() const {
    return {reinterpret_cast<T*>(data()), size_ / sizeof(T)};
  }

  // The part of [offset, offset + size) that lies inside this buffer.
  Buffer Slice(size_t offset, size_t size) const;
  // Whether nothing else refers to this memory, so that writing to it is safe.
  bool unique() const;

 private:
  friend struct internal::BufferOwners;

  std::shared_ptr<std::byte> data_;
  size_t size_ = 0;
};

}  // namespace gradwire
