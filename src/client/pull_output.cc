#include "client/pull_output.h"

#include "base/limits.h"
#include "store/floats.h"

namespace gradwire::ps {
namespace {

// A pull this large does not stay in a core's share of the cache.
constexpr size_t kPastCacheBytes = 16 * limits::kMiB;

}  // namespace

std::span<std::byte> PullOutput::PlaceOf(const Piece& piece) const {
  if (floats.empty() || plan != nullptr || type != WireType::kFloat32 || overlaps_payload)
    return {};
  return std::as_writable_bytes(floats.subspan(piece.chunk * dim)).first(piece.reply_bytes);
}

Status PullOutput::Take(const Piece& piece, const Buffer& reply) {
  if (reply.size() != piece.reply_bytes) return {Code::kInternal, "a reply has the wrong size"};
  const size_t count = reply.size() / store::BytesPerValue(type);
  if (plan == nullptr) {
    const std::span<float> chunk = floats.subspan(piece.chunk * dim, count);
    if (reply.data() == std::as_bytes(chunk).data()) return {};
    if (type == WireType::kFloat32 && floats.size_bytes() >= kPastCacheBytes) {
      store::CopyPastCache(reply.bytes(), chunk);
    } else {
      store::Decode(type, reply.bytes(), chunk);
    }
    return {};
  }

  Buffer wide;
  if (type != WireType::kFloat32) {
    wide = Buffer::Allocate(count * sizeof(float));
    store::Decode(type, reply.bytes(), wide.as<float>());
  }
  const float* rows = (wide.empty() ? reply : wide).as<float>().data();
  // Copies of the fields cannot alias the rows, so they stay in registers.
  const size_t width = dim;
  float* const out = floats.data();
  const uint32_t* const origins = plan->origins.data();
  const size_t last = plan->origins.size() - 1;
  for (size_t slot = piece.first_slot, end = slot + piece.keys; slot < end; ++slot, rows += width) {
    store::FetchRow(out + origins[std::min(slot + store::kRowsAhead, last)] * width, width);
    store::CopyRow(rows, width, out + origins[slot] * width);
  }
  if (--pieces_left > 0) return {};
  for (const auto& [place, slot] : plan->repeats)
    store::CopyRow(out + origins[slot] * width, width, out + place * width);
  return {};
}

}  // namespace gradwire::ps
