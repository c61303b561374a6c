#include "store/idle_queue.h"

#include <tuple>

namespace gradwire::store {
namespace {

bool Idler(const IdleQueue::Entry& a, const IdleQueue::Entry& b) {
  return std::tie(a.stamp, a.key) < std::tie(b.stamp, b.key);
}

}  // namespace

void IdleQueue::Add(Entry entry) {
  if (entry.row >= places_.size()) places_.resize(entry.row + 1);
  heap_.emplace_back();
  Settle(heap_.size() - 1, entry);
}

void IdleQueue::Move(uint32_t row, uint64_t stamp) {
  const size_t place = places_[row];
  Settle(place, {stamp, heap_[place].key, row});
}

void IdleQueue::Remove(uint32_t row) {
  const Entry last = heap_.back();
  heap_.pop_back();
  if (last.row != row) Settle(places_[row], last);
}

void IdleQueue::Settle(size_t place, Entry entry) {
  const auto fill = [&](const Entry& with) {
    heap_[place] = with;
    places_[with.row] = static_cast<uint32_t>(place);
  };
  for (; place > 0 && Idler(entry, heap_[(place - 1) / 2]); place = (place - 1) / 2) {
    fill(heap_[(place - 1) / 2]);
  }
  for (size_t child = (2 * place) + 1; child < heap_.size(); child = (2 * place) + 1) {
    if (child + 1 < heap_.size() && Idler(heap_[child + 1], heap_[child])) ++child;
    if (!Idler(heap_[child], entry)) break;
    fill(heap_[child]);
    place = child;
  }
  fill(entry);
}

}  // namespace gradwire::store
