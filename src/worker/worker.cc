#include "worker/worker.h"

#include "base/hash.h"
#include "partition/clocks.h"
#include "partition/worker_states.h"
#include "wire/codec.h"

namespace gradwire::ps {

Worker::Worker(rpc::Endpoint& endpoint, const Config& config, cluster::MeetingClient& meetings,
               const std::shared_ptr<const cluster::Membership>& membership)
    : endpoint_(endpoint),
      meetings_(meetings),
      rank_(wire::UnpackNode(membership->self.node).rank),
      group_(membership->self.group),
      readmitted_(membership->self.readmitted),
      layout_(membership->view.layout),
      client_(endpoint, config, rank_, membership->self.generation, membership) {}

// A worker's state is kept with the first partition of its server group.
TableCall Worker::StateCall(const Sharding& sharding, const StateParts& parts, StateFrom from) {
  return PartitionCall(sharding.first(), ops::SetState{from != StateFrom::kNow}, PackState(parts));
}

TableCalls Worker::StepCalls(const Sharding& sharding, const Buffer& state) {
  TableCalls calls;
  if (!state.empty())
    calls.push_back(StateCall(sharding, {{kOwnState, state}}, StateFrom::kEndOfStep));
  calls.push_back(PartitionsCall(sharding, ops::Step{}));
  return calls;
}

void Worker::EndOpenStep(Client::Completed completed) {
  if (client_.step_open())
    client_.Submit(PartitionsCall(*client_.sharding(), ops::Step{}), std::move(completed));
}

std::shared_ptr<Workflow> Worker::NewWorkflow(Workflow::Ended ended, uint64_t site) {
  return std::make_shared<Workflow>(client_, meetings_, std::move(ended), site);
}

cluster::Canceller Worker::Rejoin(Workflow::Ended ended) {
  const auto workflow = NewWorkflow(std::move(ended));
  const auto highest = std::make_shared<fb::ClocksT>();
  const auto report = [this, workflow] {
    const fb::ResumedT resumed{.step = client_.step(),
                               .turns = endpoint_.world().stats.turns.value()};
    workflow->Ask({rpc::Method::Resumed, wire::Pack(resumed), "scheduler"},
                  [this, workflow](const Buffer& answer) {
                    const auto prologue = wire::Unpack<fb::PrologueT>(answer.text());
                    if (!prologue.ok()) return workflow->End(prologue.status());
                    meetings_.BeginRepeating(*prologue);
                    workflow->End(Buffer());
                  });
  };
  workflow->Call(
      MergingClocks(PartitionsCall(*client_.sharding(), ops::Join{}), highest), [=, this] {
        fb::RankClock own = ClockOf(*highest, rank_);
        // The others may have passed the meetings of earlier steps without this worker.
        if (readmitted_ || (rank_ >= layout_.workers && own.turns() == 0))
          own = BesideOthers(*highest, layout_, rank_);
        client_.SetStep(own.step());
        endpoint_.world().stats.turns.Set(own.turns());
        underway_ = highest->trained || own.step() > 0 || own.turns() > 0;
        fb::ClocksT resumed;
        resumed.ranks = {own};
        resumed.tunings = std::move(highest->tunings);
        workflow->Call(
            PartitionsCall(*client_.sharding(), ops::Resume{}, wire::Pack(resumed)), [=, this] {
              own.presence() == fb::Presence::Idle ? IdleAndMeet(workflow, report) : report();
            });
      });
  return workflow->canceller();
}

cluster::Canceller Worker::Align(uint64_t site, Workflow::Ended ended) {
  const auto workflow = NewWorkflow(std::move(ended), site);
  // The others wait for this worker, so a failed step is reported only once they have met.
  const auto stepped = std::make_shared<Status>();
  EndOpenStep([stepped](const Status& status) { *stepped = status; });
  const auto end = [workflow, stepped] {
    workflow->End(stepped->ok() ? Result<Buffer>(Buffer()) : *stepped);
  };
  if (!meetings_.repeating()) {
    IdleAndMeet(workflow, end);
    return workflow->canceller();
  }
  // Ask first whether the job has passed this meeting, since then no Level would end an Idle.
  const fb::ReportT question{.underway = true};
  workflow->Meet(fb::Purpose::Align, "", question, [=, this](const fb::GatheredT& gathered) {
    gathered.repeated ? end() : IdleAndMeet(workflow, end);
  });
  return workflow->canceller();
}

void Worker::IdleAndMeet(const std::shared_ptr<Workflow>& workflow, const Task& next) {
  workflow->Call(PartitionsCall(*client_.sharding(), ops::Idle{}), [=, this] {
    workflow->Meet(fb::Purpose::Align, "", {}, [=, this](const fb::GatheredT& gathered) {
      const Status aligned = Accept(gathered);
      aligned.ok() ? next() : workflow->End(aligned);
    });
  });
}

cluster::Canceller Worker::MergeGroups(uint64_t site, Workflow::Ended ended) {
  const auto workflow = NewWorkflow(std::move(ended), site);
  workflow->Drain([=, this] {
    workflow->Meet(fb::Purpose::Merge, "", {}, [=, this](const fb::GatheredT& gathered) {
      const Status merged = Accept(gathered);
      workflow->End(merged.ok() ? Result<Buffer>(Buffer()) : merged);
    });
  });
  return workflow->canceller();
}

cluster::Canceller Worker::Save(const SaveOptions& options, Workflow::Ended ended) {
  const auto workflow = NewWorkflow(std::move(ended));
  if (!options.state.empty())
    workflow->Call(StateCall(*client_.sharding(), {{kOwnState, options.state}}, StateFrom::kNow),
                   [] {});
  // The second drain waits for a Hear, which the completion of an earlier call may have sent.
  workflow->Drain([=, this] { workflow->Drain([=, this] { MeetToSave(workflow, options); }); });
  return workflow->canceller();
}

void Worker::MeetToSave(const std::shared_ptr<Workflow>& workflow, const SaveOptions& options) {
  const Status own = options.check ? options.check() : Status();
  const fb::ReportT request{.code = static_cast<uint8_t>(own.code()),
                            .error = std::string(own.message()),
                            .background = options.fixed != nullptr,
                            .incremental = options.incremental};
  const auto end = [workflow](const fb::ConclusionT& conclusion) {
    const Status saved = cluster::FailureIn(conclusion);
    workflow->End(saved.ok() ? Result<Buffer>(Buffer::Copy(conclusion.checkpoint)) : saved);
  };
  workflow->Meet(
      fb::Purpose::Save, options.folder, request, [=, this](const fb::GatheredT& gathered) {
        const Status captured = Accept(gathered);
        if (!own.ok()) return workflow->End(own);
        if (!captured.ok() || gathered.conclusion->save == 0) return end(*gathered.conclusion);
        if (options.fixed) options.fixed();
        const fb::ItemT save{.number = gathered.conclusion->save};
        workflow->Ask({rpc::Method::AwaitSave, wire::Pack(save), "save", options.folder,
                       options.timeout.value_or(Duration::max())},
                      [workflow, end](const Buffer& answer) {
                        const auto written = wire::Unpack<fb::ConclusionT>(answer.text());
                        written.ok() ? end(*written) : workflow->End(written.status());
                      });
      });
}

cluster::Canceller Worker::Restore(std::string folder, Workflow::Ended ended) {
  const auto restore = std::make_shared<ps::Restore>(
      endpoint_, client_, meetings_,
      Restore::Options{std::move(folder), rank_, underway_ && meetings_.opening()},
      std::move(ended));
  restore->Start();
  return restore->canceller();
}

cluster::Canceller Worker::WarmStart(std::string folder, std::shared_ptr<ps::Restore::Warm> warm,
                                     Workflow::Ended ended) {
  std::string asked = Quote(folder) + (warm->tables ? ":" : "");
  for (const auto& [name, source] : warm->tables.value_or(TableSources()))
    asked += Quote(name) + Quote(source);
  warm->subject = StrCat("warm start ", HashBytes(asked));
  const auto restore = std::make_shared<ps::Restore>(
      endpoint_, client_, meetings_,
      Restore::Options{.folder = std::move(folder), .rank = rank_, .warm = std::move(warm)},
      std::move(ended));
  restore->Start();
  return restore->canceller();
}

Status Worker::Accept(const fb::GatheredT& gathered) {
  const fb::ConclusionT& conclusion = *gathered.conclusion;
  if (!gathered.repeated && group_ < std::ssize(conclusion.steps) &&
      conclusion.steps[group_] > client_.step()) {
    client_.SetStep(conclusion.steps[group_]);
  }
  if (!gathered.repeated) client_.Hear(conclusion.heard);
  return cluster::FailureIn(conclusion);
}

}  // namespace gradwire::ps
