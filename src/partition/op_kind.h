// The kinds of table operation, each with the one number that it carries, if any.
// schemas/table.fbs says what each kind does, and what its payload and its reply hold.
// MakeHead in partition/op.h puts a kind into an fb::OpHead.
#pragma once

#include <cstdint>
#include <string_view>
#include <variant>

#include "schemas/table_generated.h"

namespace gradwire::ps::ops {

// clang-format off
// Reads.
struct Pull {};
struct Scan { uint64_t cursor = 0; };  // 0, or where the previous page said to go on.
struct Usage {};
struct Tuning {};
struct Checksum {};
struct Describe {};
struct State {};
struct WriteCapture { uint64_t save = 0; };
// Writes to tables.
struct Create {};
struct Drop {};
struct Push {};
struct PushPull {};
struct Set {};
struct Erase {};
struct Keep {};
struct Edit {};
struct Offer {};
struct Tune {};
struct Retract {};
struct Refuse {};
// Writes about one worker's steps.
struct SetState { bool from_next_step = false; };
struct Measure { uint64_t extra_partition = 0; };  // The partition that counts the extra element.
struct Step { uint64_t turns = 0; };  // The worker's calls of Step, this one included.
struct Idle {};
struct Hear { uint64_t steps = 0; };  // The program knows of every failure in this many steps.
struct Join {};
struct Resume {};
struct Leave {};
// Writes of the scheduler. A later save has a higher number.
struct Survey {};
struct Level {};
struct Hold { uint64_t save = 0; };
struct Capture { uint64_t save = 0; };
struct Release { uint64_t save = 0; };
// Writes of a restore. A later attempt has a higher number.
struct Prepare { uint64_t attempt = 0; };
struct Load { uint64_t attempt = 0; };
struct LoadValues { uint64_t attempt = 0; };
struct LoadState { uint64_t attempt = 0; };
struct Switch { uint64_t attempt = 0; };
struct Overlay { uint64_t attempt = 0; };
struct Discard { uint64_t attempt = 0; };
// Writes that keep server groups in agreement.
struct BeginRound {};
struct Merge {};
struct EndRound {};
struct Flush {};
// Moves the partition's clock on.
struct Elapse {};
// A Step that goes with the writes before it.
struct StepAhead { uint64_t turns = 0; };
// A peer sent a byte that names no kind. A partition refuses the operation.
struct Unknown { fb::OpKind code{}; };
// clang-format on

// The alternatives are in the order of fb::OpKind, which is how op.cc encodes and decodes them.
using Kind =
    std::variant<Pull, Scan, Usage, Tuning, Checksum, Describe, State, WriteCapture, Create, Drop,
                 Push, PushPull, Set, Erase, Keep, Edit, Offer, Tune, Retract, Refuse, SetState,
                 Measure, Step, Idle, Hear, Join, Resume, Leave, Survey, Level, Hold, Capture,
                 Release, Prepare, Load, LoadValues, LoadState, Switch, Overlay, Discard,
                 BeginRound, Merge, EndRound, Flush, Elapse, StepAhead, Unknown>;

// Whether `kind` is any of `Kinds`, as in Is<Push, PushPull>(kind).
template <typename... Kinds>
constexpr bool Is(const Kind& kind) {
  return (std::holds_alternative<Kinds>(kind) || ...);
}

// Such as "PushPull". The name of an Unknown is empty.
inline std::string_view NameOf(const Kind& kind) {
  return Is<Unknown>(kind) ? "" : fb::EnumNameOpKind(fb::EnumValuesOpKind()[kind.index()]);
}

}  // namespace gradwire::ps::ops
