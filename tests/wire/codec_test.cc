#include "wire/codec.h"

#include <gtest/gtest.h>

#include "schemas/control_generated.h"

namespace gradwire::wire {
namespace {

// The counters are two ulongs in a table in a vector, with `padding` words of four bytes after
// them.
Buffer StatusWithPadding(int padding) {
  flatbuffers::FlatBufferBuilder builder;
  builder.PushElement<uint64_t>(0);
  for (int word = 0; word < padding + 4; ++word) builder.PushElement<uint32_t>(1);
  const flatbuffers::Offset<flatbuffers::Vector<uint64_t>> counters(
      builder.PushElement<uint32_t>(2));
  fb::HeartbeatBuilder heartbeat(builder);
  heartbeat.add_counters(counters);
  const auto heartbeats = builder.CreateVector(std::vector{heartbeat.Finish()});
  fb::StatusReplyBuilder status(builder);
  status.add_heartbeats(heartbeats);
  builder.Finish(status.Finish());
  return Buffer::Copy(Finished(builder));
}

TEST(Codec, RefusesAMisalignedVectorAtAnyDepth) {
  const auto aligned = Unpack<fb::StatusReplyT>(StatusWithPadding(0).text());
  EXPECT_EQ(aligned.value().heartbeats.at(0)->counters, std::vector<uint64_t>(2, 0x100000001));
  EXPECT_FALSE(Unpack<fb::StatusReplyT>(StatusWithPadding(1).text()).ok());
}

}  // namespace
}  // namespace gradwire::wire
