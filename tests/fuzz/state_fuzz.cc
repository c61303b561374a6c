// The scheduler's state file, and with it the views that members are sent. Each record is one of
// the file's, and is given its header.
#include <array>

#include "fuzz/job.h"
#include "wire/codec.h"

namespace gradwire::fuzz {
namespace {

constexpr size_t kStateHeaderBytes = 16;

bool RunState(std::string_view input) {
  std::string file = scheduler::State().Encode().substr(0, kStateHeaderBytes);
  for (const std::string& body : SplitRecords(input)) {
    const std::string header = BytesOf(std::array<uint64_t, 2>{body.size(), HashBytes(body)});
    file += header + BytesOf(HashBytes(header)) + body;
  }
  const auto state = scheduler::State::Decode(file);
  if (!state.ok()) return false;
  for (const fb::PlacementT& placement : state->view.placements) {
    for (const fb::Copy& copy : placement.copies) state->view.LaneOf(copy);
  }
  return scheduler::State::Decode(state->Encode()).ok();
}

Inputs StateSeeds() {
  Job job({.partitions = 2, .lanes = 1, .recovery_path = "/state"});
  job.StartServer(0);
  job.StartWorker(0);
  job.AwaitStart();
  fb::CallHeadT head;
  head.call = 100;
  fb::ItemT item;
  item.name = "name";
  for (const auto method :
       {rpc::Method::PutMetadata, rpc::Method::RegisterRoute, rpc::Method::BroadcastEvent}) {
    ++head.call;
    job.Send(*job.workers[0], Job::Scheduler(), {method, PackInFull(head), PackInFull(item)});
  }

  const std::string file =
      ReadFile(job.simulation.disk, "/state/scheduler.state", SIZE_MAX).value();
  Inputs records;
  for (auto rest = std::string_view(file).substr(kStateHeaderBytes); !rest.empty();) {
    const Buffer body = Buffer::Copy(TakeBytes(rest, Take<std::array<uint64_t, 3>>(rest)[0]));
    records.push_back(PackInFull(wire::Unpack<fb::StoredStateT>(body.text()).value()));
  }
  return {JoinRecords(records)};
}

const Target kStates("state", {RunState, StateSeeds, /*records=*/true});

}  // namespace
}  // namespace gradwire::fuzz
