#include "partition/op.h"

#include <gtest/gtest.h>

namespace gradwire::ps {
namespace {

Op AfterTheWire(const fb::OpHead& head) {
  const fb::OpRun run(head, 1);
  const fb::Part part;
  return UnpackRequest(PackRequest({&run, 1}, {&part, 1}, {})).value().at(0);
}

template <typename Kind>
Kind AfterTheWire(const Kind& kind) {
  return std::get<Kind>(AfterTheWire(Op{.kind = kind}.WireHead()).kind);
}

// The variant's order is what pairs each struct with its byte, so each is checked by name.
#define EXPECT_KIND(Name)                                                 \
  EXPECT_EQ(Op{.kind = ops::Name{}}.WireHead().kind(), fb::OpKind::Name); \
  EXPECT_EQ(ops::NameOf(AfterTheWire(ops::Name{})), #Name)

TEST(OpKinds, KeepTheirBytesAndNames) {
  EXPECT_KIND(Pull);
  EXPECT_KIND(Scan);
  EXPECT_KIND(Usage);
  EXPECT_KIND(Tuning);
  EXPECT_KIND(Checksum);
  EXPECT_KIND(Describe);
  EXPECT_KIND(State);
  EXPECT_KIND(WriteCapture);
  EXPECT_KIND(Create);
  EXPECT_KIND(Drop);
  EXPECT_KIND(Push);
  EXPECT_KIND(PushPull);
  EXPECT_KIND(Set);
  EXPECT_KIND(Erase);
  EXPECT_KIND(Edit);
  EXPECT_KIND(Offer);
  EXPECT_KIND(Tune);
  EXPECT_KIND(Retract);
  EXPECT_KIND(Refuse);
  EXPECT_KIND(SetState);
  EXPECT_KIND(Measure);
  EXPECT_KIND(Step);
  EXPECT_KIND(Idle);
  EXPECT_KIND(Hear);
  EXPECT_KIND(Join);
  EXPECT_KIND(Resume);
  EXPECT_KIND(Leave);
  EXPECT_KIND(Survey);
  EXPECT_KIND(Level);
  EXPECT_KIND(Hold);
  EXPECT_KIND(Capture);
  EXPECT_KIND(Release);
  EXPECT_KIND(Prepare);
  EXPECT_KIND(Load);
  EXPECT_KIND(LoadValues);
  EXPECT_KIND(LoadState);
  EXPECT_KIND(Switch);
  EXPECT_KIND(Overlay);
  EXPECT_KIND(Discard);
  EXPECT_KIND(BeginRound);
  EXPECT_KIND(Merge);
  EXPECT_KIND(EndRound);
  EXPECT_KIND(Flush);
  EXPECT_KIND(StepAhead);
}

TEST(OpKinds, KeepTheirFields) {
  constexpr uint64_t kLarge = (uint64_t{1} << 63) + 5;
  EXPECT_EQ(AfterTheWire(ops::Scan{kLarge}).cursor, kLarge);
  EXPECT_EQ(AfterTheWire(ops::WriteCapture{kLarge}).save, kLarge);
  EXPECT_EQ(AfterTheWire(ops::Measure{kLarge}).extra_partition, kLarge);
  EXPECT_EQ(AfterTheWire(ops::Step{kLarge}).turns, kLarge);
  EXPECT_EQ(AfterTheWire(ops::Hear{kLarge}).steps, kLarge);
  EXPECT_EQ(AfterTheWire(ops::Hold{kLarge}).save, kLarge);
  EXPECT_EQ(AfterTheWire(ops::Capture{kLarge}).save, kLarge);
  EXPECT_EQ(AfterTheWire(ops::Release{kLarge}).save, kLarge);
  EXPECT_EQ(AfterTheWire(ops::Prepare{kLarge}).attempt, kLarge);
  EXPECT_EQ(AfterTheWire(ops::Load{kLarge}).attempt, kLarge);
  EXPECT_EQ(AfterTheWire(ops::LoadValues{kLarge}).attempt, kLarge);
  EXPECT_EQ(AfterTheWire(ops::LoadState{kLarge}).attempt, kLarge);
  EXPECT_EQ(AfterTheWire(ops::Switch{kLarge}).attempt, kLarge);
  EXPECT_EQ(AfterTheWire(ops::Overlay{kLarge}).attempt, kLarge);
  EXPECT_EQ(AfterTheWire(ops::Discard{kLarge}).attempt, kLarge);
  EXPECT_TRUE(AfterTheWire(ops::SetState{true}).from_next_step);
  EXPECT_FALSE(AfterTheWire(ops::SetState{false}).from_next_step);
}

// A primary logs a write that it refuses, and its backups must read the same byte.
TEST(OpKinds, KeepEveryByteThatAPeerMaySend) {
  for (int byte = 0; byte < 256; ++byte) {
    const auto code = static_cast<fb::OpKind>(byte);
    const Op op = AfterTheWire(fb::OpHead(0, 0, 0, 0, 0, 0, code));
    EXPECT_EQ(op.WireHead().kind(), code);
    EXPECT_EQ(ops::NameOf(op.kind), fb::EnumNameOpKind(code));
    EXPECT_EQ(Is<ops::Unknown>(op.kind), ops::NameOf(op.kind).empty()) << byte;
    EXPECT_EQ(IsWrite(op.kind), code >= fb::OpKind::Create) << byte;
  }
}

}  // namespace
}  // namespace gradwire::ps
