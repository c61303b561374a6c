// What clients and primaries may say to the lanes of a job. The first record picks the job.
#include <array>
#include <bit>

#include "fuzz/job.h"
#include "fuzz/specs.h"
#include "partition/rows_codec.h"
#include "wire/codec.h"

namespace gradwire::fuzz {
namespace {

namespace ops = ps::ops;

enum LaneOption : uint8_t {
  kVerbatim = 1,      // Without this, the move's numbers and lengths are corrected first.
  kFailOverFirst = 2  // Partition 0's primary dies.
};

// Two servers with one partition in each server group: two copies of one, or one copy each of two.
class TableJob : public Job {
 public:
  explicit TableJob(int groups)
      : Job({.workers = 2,
             .servers = 2,
             .partitions = 1,
             .replicas = 2,
             .worker_groups = groups,
             .server_groups = groups,
             .sync_freq = 1,
             .lanes = 1}) {
    for (const int rank : {0, 1}) {
      StartServer(rank);
      StartWorker(rank);
    }
    AwaitStart();
  }

  // Returns whether the lane took the move.
  bool Play(Move move) {
    if ((move.options & kFailOverFirst) != 0 && servers.size() > 1) {
      servers.erase(view().placements[0].copies[0].server());
      AwaitStart();
    }
    const auto& placement = view().placements[move.node % view().placements.size()];
    const bool table = move.method == rpc::Method::Table;
    const fb::Copy copy = table ? placement.copies.front() : placement.copies.back();
    if ((move.options & kVerbatim) == 0) {
      if (table) {
        NumberRequest(move, placement.partition);
      } else if (move.method == rpc::Method::Append) {
        NumberAppend(move, copy);
      } else {
        NumberReplication(move, copy);
      }
    }
    const auto reply = Send(*workers[0], view().LaneOf(copy), move);
    const bool has_parts = table || move.method == rpc::Method::Append;
    if (!reply || !reply->ok() || !has_parts) return !reply || reply->ok();
    const auto results = ps::UnpackReply(**reply, 1);
    if (!table) return results.ok() && results->front().ok();
    return results.ok() && results->front().status().code() != Code::kInvalidArgument;
  }

  ps::Partition& FirstPrimary() {
    const fb::Copy& copy = view().placements[0].copies[0];
    return *servers[copy.server()]->Find(copy, 0)->state;
  }

 private:
  void NumberRequest(Move& move, uint32_t partition) {
    const auto head = wire::Unpack<fb::TableRequestT>(move.head);
    if (!head.ok() || head->runs.size() != 1 || head->parts.size() != 1) return;
    ps::Op op = ps::Op::FromWire(head->runs[0].op(), head->parts[0], Buffer::Copy(move.payload), 0);
    const bool ahead = ops::Is<ops::StepAhead>(op.kind);
    op.sequence = op.watermark = ahead ? writes_ : ps::IsWrite(op.kind) ? ++writes_ : 0;
    op.partition = partition;
    move.head = ps::PackRequest(op).head;
  }

  void NumberAppend(Move& move, const fb::Copy& copy) {
    auto head = wire::Unpack<fb::AppendsT>(move.head);
    if (!head.ok()) return;
    for (fb::LogEntry& entry : head->entries) {
      entry = {entry.op(),          entry.part(),    copy.ticket(), attempt_,
               ++entries_,          entry.trimmed(), entry.time(),  1,
               entry.index_epoch(), entry.code()};
    }
    move.head = wire::Pack(*head).text();
  }

  void NumberReplication(Move& move, const fb::Copy& copy) {
    auto head = wire::Unpack<fb::ReplicationT>(move.head);
    if (!head.ok()) return;
    if (move.method == rpc::Method::Greet) {
      ++attempt_;
      pieces_ = entries_ = 0;
    }
    head->epoch = 1;
    head->ticket = copy.ticket();
    head->attempt = attempt_;
    head->piece = move.method == rpc::Method::Install ? pieces_++ : 0;
    head->index = 0;
    move.head = wire::Pack(*head).text();
  }

  uint64_t writes_ = 0;
  uint64_t attempt_ = 100;
  uint64_t pieces_ = 0;
  uint64_t entries_ = 0;
};

bool RunLanes(std::string_view input) {
  const Inputs records = SplitRecords(input);
  if (records.empty() || records[0].empty()) return false;
  TableJob job(1 + (records[0][0] & 1));
  bool accepted = true;
  bool forged_primary = false;
  try {
    for (const std::string& record : std::span(records).subspan(1)) {
      const Move move = Move::Parse(record);
      forged_primary |= move.method != rpc::Method::Table;
      accepted &= job.Play(move);
    }
  } catch (const Error&) {
    // A server leaves the job if it cannot hold a true copy. No client may bring that about.
    if (!forged_primary) throw;
    return false;
  }
  return accepted;
}

// The operations on one table.
class LaneScript {
 public:
  explicit LaneScript(store::Spec spec) : spec_(std::move(spec)) {}

  ps::Op Op(ops::Kind kind, int writer = 0, std::string_view bytes = {}) const {
    return {.kind = kind,
            .table = spec_.id,
            .writer = writer,
            .generation = 1,
            .payload = Buffer::Copy(bytes)};
  }
  ps::Op Create() const { return Op(ops::Create{}, 0, spec_.ToJson()); }
  // Returns an operation on two rows, or on a dense table's first chunk.
  ps::Op OnRows(ops::Kind kind, int writer = 0) const {
    const bool half = ps::WireOf(kind, spec_) != WireType::kFloat32;
    const size_t floats = ps::OnlyKeys(kind) ? 0 : spec_.dense() ? 2 : 4;
    const std::string keys = spec_.dense() ? "" : BytesOf(std::array<uint64_t, 2>{1, 5});
    const std::string uses =
        ps::CarriesUses(kind, spec_) ? BytesOf(std::array<uint32_t, 2>{1, 3}) : "";
    ps::Op op = Op(kind, writer, keys + uses + std::string(floats * (half ? 2 : 4), '\x3c'));
    op.keys = keys.size() / sizeof(uint64_t);
    return op;
  }

  std::vector<ps::Op> Training() const {
    const ops::Kind push = spec_.synchronous() ? ops::Kind(ops::Push{}) : ops::PushPull{};
    return {Create(),
            OnRows(ops::Set{}),
            OnRows(ops::Push{}),
            OnRows(ops::Edit{}),
            OnRows(spec_.synchronous() ? ops::Kind(ops::Offer{}) : ops::Push{}),
            Op(ops::Measure{}, 0, BytesOf(std::array{2.0, 1.0})),
            Op(ops::Measure{}, 1, BytesOf(std::array{2.0, 0.0})),
            Op(ops::Tune{}, 0, BytesOf(std::array{0.5})),
            Op(ops::Tune{}, 1, Buffer::Copy(std::as_bytes(std::span(tuning_))).text()),
            OnRows(push, 1),
            Op(ops::SetState{.from_next_step = true}, 1, state_.text()),
            Op(ops::Step{})};
  }
  std::vector<ps::Op> Upkeep(const Buffer& rows, const Buffer& clocks) const {
    fb::TableImageT saved;
    saved.spec = spec_.ToJson();
    saved.tuning = tuning_;
    saved.origin = fb::Origin::Saved;
    const fb::WriteOrderT order{.folder = "/", .incremental = true};
    std::vector<ps::Op> script = {Op(ops::Step{}, 1),
                                  OnRows(ops::Pull{}),
                                  Op(ops::Usage{}),
                                  Op(ops::Tuning{}),
                                  Op(ops::Checksum{}),
                                  Op(ops::Describe{}),
                                  Op(ops::Join{}, 1),
                                  Op(ops::Resume{}, 1, clocks.text()),
                                  Op(ops::State{}, 1),
                                  Op(ops::Idle{}, 1),
                                  Op(ops::Hear{.steps = 1}),
                                  Op(ops::Survey{}, -1, clocks.text()),
                                  Op(ops::Level{}, -1, clocks.text()),
                                  Op(ops::Hold{kSave}, -1),
                                  Op(ops::Capture{kSave}, -1, clocks.text()),
                                  Op(ops::WriteCapture{kSave}, -1, PackInFull(order)),
                                  Op(ops::Release{kSave}, -1),
                                  Op(ops::Prepare{kSave}, 0, PackInFull(saved)),
                                  Op(ops::Load{kSave}, 0, rows.text()),
                                  Op(ops::LoadValues{kSave}, 0, rows.text()),
                                  Op(ops::LoadState{kSave}, 0, state_.text()),
                                  Op(ops::Switch{kSave}, -1, clocks.text()),
                                  Op(ops::Prepare{kSave + 1}, 0, PackInFull(saved)),
                                  Op(ops::Load{kSave + 1}, 0, rows.text()),
                                  Op(ops::Overlay{kSave + 1}, -1, clocks.text()),
                                  Op(ops::Discard{kSave + 2}, -1)};
    if (!spec_.dense())
      script.insert(script.end(), {Op(ops::Scan{}), OnRows(ops::Keep{}), OnRows(ops::Erase{})});
    script.push_back(Op(ops::Drop{}));
    return script;
  }

 private:
  static constexpr uint64_t kSave = uint64_t{1} << 40;
  const store::Spec spec_;
  const std::vector<double> tuning_ = store::OptimizerSettings(spec_.options.optimizer).Numbers();
  const Buffer state_ =
      ps::PackState({{"", Buffer::Copy("state")}, {"part", Buffer::Copy("bytes")}});
};

Move Requested(const ps::Op& op, uint8_t partition = 0, uint8_t options = 0) {
  return {rpc::Method::Table, std::string(ps::PackRequest(op).head), std::string(op.payload.text()),
          partition, options};
}

Move Replicated(rpc::Method method, std::string_view payload = {}, const ps::Op* op = nullptr) {
  fb::ReplicationT head;
  if (op != nullptr) {
    head.op = std::make_unique<fb::OpHead>(op->WireHead());
    head.part = std::make_unique<fb::Part>(op->WirePart());
  }
  return {method, PackInFull(head), std::string(payload)};
}

Move Appended(const ps::Op& op) {
  const fb::LogEntry entry(op.WireHead(), op.WirePart(), 0, 0, 0, 0, 0, 0, 0, 0);
  return {rpc::Method::Append, std::string(ps::PackAppends({&entry, 1}, {}).head),
          std::string(op.payload.text())};
}

std::string LaneInput(int groups, const std::vector<Move>& moves) {
  Inputs records = {std::string(1, static_cast<char>(groups - 1))};
  for (const Move& move : moves) records.push_back(move.ToRecord());
  return JoinRecords(records);
}

Inputs LaneSeeds() {
  using rpc::Method;
  Inputs seeds;
  for (const store::Spec& spec : SampleSpecs()) {
    const LaneScript script(spec);
    std::vector<Move> moves;
    TableJob job(1);
    for (const ps::Op& op : script.Training()) job.Play(moves.emplace_back(Requested(op)));
    ps::PartitionSnapshot snapshot = job.FirstPrimary().TakeSnapshot();
    const auto image = wire::Unpack<fb::PartitionImageT>(snapshot.image.text()).value();
    const Buffer rows = snapshot.NextRows();
    const Buffer changes =
        ps::PackRows({.table = spec.id,
                      .rows = {.keys = ps::UnpackRows(rows.text())->at(0).rows.keys},
                      .since = 1,
                      .erased = std::vector<uint64_t>(spec.dense() ? 0 : 1, 9)});
    for (const ps::Op& op : script.Upkeep(rows, wire::Pack(*image.clocks))) {
      moves.push_back(Requested(op));
    }
    seeds.push_back(LaneInput(1, moves));

    // A backup is given that snapshot and a write, and then takes over.
    moves = {Replicated(Method::Greet), Replicated(Method::Install, PackInFull(image))};
    for (const ps::Op& op : snapshot.staged) {
      moves.push_back(Replicated(Method::Install, op.payload.text(), &op));
    }
    const ps::Op step = script.Op(ops::Step{}, 1);
    moves.insert(moves.end(),
                 {Replicated(Method::Install, rows.text()),
                  Replicated(Method::Install, changes.text()), Replicated(Method::Install),
                  Appended(step), Requested(script.OnRows(ops::Pull{}), 0, kFailOverFirst)});
    seeds.push_back(LaneInput(1, moves));

    if (spec.evicts()) continue;
    const ps::Op merge = script.Op(ops::Merge{}, ps::GroupWriter(1), rows.text());
    seeds.push_back(LaneInput(
        2, {Requested(script.Create()), Requested(script.Create(), 1),
            Requested(script.OnRows(ops::Push{}, 1), 1), Requested(step, 1),
            Requested(script.Op(ops::Flush{}, 1), 1), Requested(merge),
            Requested(script.OnRows(ops::Set{})), Requested(script.Op(ops::StepAhead{}))}));
  }
  return seeds;
}

const Target kLanes("lane", {RunLanes, LaneSeeds, /*records=*/true});

}  // namespace
}  // namespace gradwire::fuzz
