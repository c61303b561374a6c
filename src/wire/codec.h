// Converts between bytes and the tables in schemas/. Everything that is read is verified first.
#pragma once

#include <flatbuffers/flatbuffers.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/buffers.h"
#include "base/text.h"
#include "gradwire/buffer.h"
#include "gradwire/node_id.h"
#include "gradwire/status.h"

namespace gradwire::wire {

// Returns the root table of `bytes`, which points into them, or null if they fail verification.
template <typename Table>
const Table* Verify(std::string_view bytes, const char* identifier = nullptr) {
  // The verifier asserts on the size, and assumes that the base is aligned.
  if (bytes.size() < 8 || bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE ||
      reinterpret_cast<uintptr_t>(bytes.data()) % 8 != 0) {
    return nullptr;
  }
  // No table is smaller than 4 bytes, so a larger count means that offsets are reused.
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(),
                                 /*_max_depth=*/8, static_cast<uint32_t>(bytes.size() / 4));
  return verifier.VerifyBuffer<Table>(identifier) ? flatbuffers::GetRoot<Table>(bytes.data())
                                                  : nullptr;
}

// The verifier checks that a vector's length is aligned, but not that its 8-byte elements are.
template <typename T>
bool Aligned(const flatbuffers::Vector<T>* vector) {
  return vector == nullptr || reinterpret_cast<uintptr_t>(vector->Data()) % 8 == 0;
}

// Returns whether every vector of 8-byte elements below a verified table is aligned.
bool AllAligned(const flatbuffers::Table& table, const flatbuffers::TypeTable& type);

// A builder for the heads of frequent messages, whose memory is recycled.
class PooledBuilder : public flatbuffers::FlatBufferBuilder {
 public:
  explicit PooledBuilder(size_t expected_bytes);
};

inline std::string_view Finished(const flatbuffers::FlatBufferBuilder& builder) {
  return {reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()};
}

// `Object` is a generated type such as fb::MemberT.
template <typename Object>
Buffer Pack(const Object& object) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(Object::TableType::Pack(builder, &object));
  return Buffer::Copy(Finished(builder));
}

template <typename Object>
Result<Object> Unpack(std::string_view bytes) {
  const auto* table = Verify<typename Object::TableType>(bytes);
  if (table == nullptr || !AllAligned(*flatbuffers::GetRoot<flatbuffers::Table>(bytes.data()),
                                      *Object::TableType::MiniReflectTypeTable())) {
    return Status(Code::kInvalidArgument, "the message is malformed");
  }
  Object object;
  table->UnPackTo(&object);
  return object;
}

// Adds `object` to a generated object's vector of tables, and returns the new element.
template <typename Object>
Object& Append(std::vector<std::unique_ptr<Object>>& list,
               std::type_identity_t<Object> object = {}) {
  return *list.emplace_back(std::make_unique<Object>(std::move(object)));
}

inline std::vector<uint8_t> ToBytes(std::string_view text) { return {text.begin(), text.end()}; }
inline std::string_view ToText(const std::vector<uint8_t>& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

constexpr uint32_t PackNode(NodeId id) {
  return static_cast<uint32_t>(id.role) << 24 | (static_cast<uint32_t>(id.rank) & 0xffffff);
}
// An unknown role reads as a worker.
constexpr NodeId UnpackNode(uint32_t node) {
  return {static_cast<Role>(std::min(node >> 24, 2U)), static_cast<int>(node & 0xffffff)};
}

// An unknown code reads as kInternal.
inline Status UnpackStatus(uint8_t code, std::string_view message) {
  return {std::min(static_cast<Code>(code), Code::kInternal), std::string(message)};
}

}  // namespace gradwire::wire
