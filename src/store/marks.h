// The numbers by which a table chooses the rows to erase. A write only ever raises a row's marks,
// and the row with the lowest goes first.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace gradwire::store {

enum class Mark : uint8_t {
  kStamp,  // The step and the order of the last write. See stamp.h.
  kTime,   // The time of the last write. See TimeMark.
  kUse,    // How much the row is used. See use_level.h.
};
inline constexpr std::array kAllMarks = {Mark::kStamp, Mark::kTime, Mark::kUse};

struct Marks {
  uint64_t& operator[](Mark mark) { return values[static_cast<size_t>(mark)]; }
  uint64_t operator[](Mark mark) const { return values[static_cast<size_t>(mark)]; }

  std::array<uint64_t, kAllMarks.size()> values{};
};

class MarkSet {
 public:
  MarkSet With(Mark mark, bool wanted = true) const {
    MarkSet more = *this;
    more.bits_ |= wanted ? BitOf(mark) : 0;
    return more;
  }
  bool Has(Mark mark) const { return (bits_ & BitOf(mark)) != 0; }
  bool empty() const { return bits_ == 0; }
  size_t size() const { return std::popcount(bits_); }
  // How many marks of the set come before this one.
  size_t PlaceOf(Mark mark) const {
    return (Has(Mark::kStamp) && mark > Mark::kStamp ? 1 : 0) +
           (Has(Mark::kTime) && mark > Mark::kTime ? 1 : 0);
  }
  friend bool operator==(MarkSet, MarkSet) = default;

 private:
  static uint8_t BitOf(Mark mark) { return 1U << static_cast<unsigned>(mark); }

  uint8_t bits_ = 0;
};

// The mark of a write that is `age` old when the partition's clock shows `now`, in milliseconds. A
// restored row may be older than the job, so marks do not begin at 0.
constexpr uint64_t TimeMark(uint64_t now, uint64_t age = 0) {
  constexpr uint64_t kOldest = uint64_t{1} << 48;
  return kOldest + now - (age < kOldest ? age : kOldest);
}

}  // namespace gradwire::store
