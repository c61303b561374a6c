#include "wire/codec.h"

#include <algorithm>

#include "base/recycler.h"

namespace gradwire::wire {
namespace {

using flatbuffers::TypeCode;
using flatbuffers::TypeTable;

// Returns the type of the table or struct that `field` holds, or null if it is not of that `kind`.
const TypeTable* Inner(const TypeTable& owner, TypeCode field, flatbuffers::SequenceType kind) {
  if (field.base_type != flatbuffers::ET_SEQUENCE) return nullptr;
  const TypeTable* inner = owner.type_refs[field.sequence_ref]();
  return inner->st == kind ? inner : nullptr;
}

bool HasLongWords(const TypeTable& owner, TypeCode field) {
  if (const TypeTable* inner = Inner(owner, field, flatbuffers::ST_STRUCT)) {
    return std::any_of(inner->type_codes, inner->type_codes + inner->num_elems,
                       [inner](TypeCode member) { return HasLongWords(*inner, member); });
  }
  return field.base_type == flatbuffers::ET_LONG || field.base_type == flatbuffers::ET_ULONG ||
         field.base_type == flatbuffers::ET_DOUBLE;
}

class PooledAllocator final : public flatbuffers::Allocator {
 public:
  uint8_t* allocate(size_t size) override { return static_cast<uint8_t*>(AllocateBlock(size)); }
  void deallocate(uint8_t* block, size_t size) override { FreeBlock(block, size); }
};

// It has no state, and is never destroyed, since a node may outlive the statics.
flatbuffers::Allocator* ThePooledAllocator() {
  static auto* const allocator = new PooledAllocator;
  return allocator;
}

}  // namespace

PooledBuilder::PooledBuilder(size_t expected_bytes)
    : FlatBufferBuilder(128 + expected_bytes, ThePooledAllocator()) {}

bool AllAligned(const flatbuffers::Table& table, const TypeTable& type) {
  using Tables = flatbuffers::Vector<flatbuffers::Offset<flatbuffers::Table>>;
  for (size_t i = 0; i < type.num_elems; ++i) {
    const TypeCode field = type.type_codes[i];
    const auto place = flatbuffers::FieldIndexToOffset(static_cast<flatbuffers::voffset_t>(i));
    const TypeTable* inner = Inner(type, field, flatbuffers::ST_TABLE);
    if (!table.CheckField(place)) continue;
    if (inner != nullptr && field.is_repeating != 0) {
      for (const flatbuffers::Table* element : *table.GetPointer<const Tables*>(place)) {
        if (!AllAligned(*element, *inner)) return false;
      }
    } else if (inner != nullptr) {
      if (!AllAligned(*table.GetPointer<const flatbuffers::Table*>(place), *inner)) return false;
    } else if (field.is_repeating != 0 && HasLongWords(type, field)) {
      const auto* vector = table.GetPointer<const flatbuffers::Vector<uint8_t>*>(place);
      if (vector->size() > 0 && !Aligned(vector)) return false;
    }
  }
  return true;
}

}  // namespace gradwire::wire
