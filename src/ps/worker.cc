#include "ps/worker.h"

#include "ps/clocks.h"
#include "ps/quorum.h"
#include "ps/restore.h"
#include "ps/worker_states.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

cluster::Question AwaitSave(uint64_t save, const Worker::SaveOptions& options) {
  fb::ItemT item;
  item.number = save;
  return {rpc::Method::AwaitSave, wire::Pack(item), "save", options.folder,
          options.timeout.value_or(Duration::max())};
}

}  // namespace

Worker::Worker(rpc::Endpoint& endpoint, const Config& config, cluster::Attendance& attendance,
               const std::shared_ptr<const cluster::Outlook>& outlook)
    : endpoint_(endpoint),
      attendance_(attendance),
      rank_(wire::UnpackNode(outlook->self.node).rank),
      group_(outlook->self.group),
      readmitted_(outlook->self.readmitted),
      layout_(outlook->view.layout),
      client_(endpoint, config, rank_, outlook->self.generation, outlook) {}

// A worker's state is kept with the first partition of its server group.
TableCall Worker::StateCall(const Sharding& sharding, const StateParts& parts, StateFrom from) {
  return PartitionCall(sharding.first(), OpKind::SetState, from == StateFrom::kNow ? 0 : 1,
                       PackState(parts));
}

std::vector<TableCall> Worker::StepCalls(const Sharding& sharding, const Buffer& state) {
  std::vector<TableCall> calls;
  if (!state.empty())
    calls.push_back(StateCall(sharding, {{kOwnState, state}}, StateFrom::kEndOfStep));
  calls.push_back(PartitionsCall(sharding, OpKind::Step));
  return calls;
}

void Worker::EndOpenStep(Client::Completed completed) {
  if (client_.step_open())
    client_.Submit(PartitionsCall(*client_.sharding(), OpKind::Step), std::move(completed));
}

std::shared_ptr<Errand> Worker::NewErrand(Errand::Ended ended, uint64_t site) {
  return std::make_shared<Errand>(client_, attendance_, std::move(ended), site);
}

cluster::Canceller Worker::Rejoin(Errand::Ended ended) {
  const auto errand = NewErrand(std::move(ended));
  const auto highest = std::make_shared<fb::ClocksT>();
  const auto report = [this, errand] {
    fb::ResumedT resumed;
    resumed.step = client_.step();
    resumed.turns = endpoint_.world().stats.turns.value();
    errand->Ask({rpc::Method::Resumed, wire::Pack(resumed), "scheduler"},
                [this, errand](const Buffer& answer) {
                  const auto prologue = wire::Unpack<fb::PrologueT>(answer.text());
                  if (!prologue.ok()) return errand->End(prologue.status());
                  attendance_.BeginRepeating(*prologue);
                  errand->End(Buffer());
                });
  };
  errand->Call(
      MergingClocks(PartitionsCall(*client_.sharding(), OpKind::Join), highest), [=, this] {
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
        errand->Call(PartitionsCall(*client_.sharding(), OpKind::Resume, 0, wire::Pack(resumed)),
                     [=, this] {
                       own.presence() == Presence::Idle ? IdleAndMeet(errand, report) : report();
                     });
      });
  return errand->canceller();
}

cluster::Canceller Worker::Align(uint64_t site, Errand::Ended ended) {
  const auto errand = NewErrand(std::move(ended), site);
  // The others wait for this worker, so a failed step is reported only once they have met.
  const auto stepped = std::make_shared<Status>();
  EndOpenStep([stepped](const Status& status) { *stepped = status; });
  const auto end = [errand, stepped] {
    errand->End(stepped->ok() ? Result<Buffer>(Buffer()) : *stepped);
  };
  if (!attendance_.repeating()) {
    IdleAndMeet(errand, end);
    return errand->canceller();
  }
  // The job may have this meeting behind it, and then nobody would end the idleness.
  fb::ErrandT question;
  question.underway = true;
  errand->Meet(fb::Purpose::Align, "", question, [=, this](const fb::GatheredT& gathered) {
    gathered.repeated ? end() : IdleAndMeet(errand, end);
  });
  return errand->canceller();
}

void Worker::IdleAndMeet(const std::shared_ptr<Errand>& errand, const Task& next) {
  errand->Call(PartitionsCall(*client_.sharding(), OpKind::Idle), [=, this] {
    errand->Meet(fb::Purpose::Align, "", {}, [=, this](const fb::GatheredT& gathered) {
      const Status aligned = Accept(gathered);
      aligned.ok() ? next() : errand->End(aligned);
    });
  });
}

cluster::Canceller Worker::MergeGroups(uint64_t site, Errand::Ended ended) {
  const auto errand = NewErrand(std::move(ended), site);
  errand->Drain([=, this] {
    errand->Meet(fb::Purpose::Merge, "", {}, [=, this](const fb::GatheredT& gathered) {
      const Status merged = Accept(gathered);
      errand->End(merged.ok() ? Result<Buffer>(Buffer()) : merged);
    });
  });
  return errand->canceller();
}

cluster::Canceller Worker::Save(const SaveOptions& options, Errand::Ended ended) {
  const auto errand = NewErrand(std::move(ended));
  if (!options.state.empty())
    errand->Call(StateCall(*client_.sharding(), {{kOwnState, options.state}}, StateFrom::kNow),
                 [] {});
  // The second drain takes in a Hear, which the completion of an earlier call may have sent.
  errand->Drain([=, this] { errand->Drain([=, this] { MeetToSave(errand, options); }); });
  return errand->canceller();
}

void Worker::MeetToSave(const std::shared_ptr<Errand>& errand, const SaveOptions& options) {
  const Status own = options.check ? options.check() : Status();
  fb::ErrandT request;
  request.code = static_cast<uint8_t>(own.code());
  request.error = own.message();
  request.background = options.fixed != nullptr;
  const auto end = [errand](const fb::ConclusionT& conclusion) {
    const Status saved = FailureIn(conclusion);
    errand->End(saved.ok() ? Result<Buffer>(Buffer::Copy(conclusion.checkpoint)) : saved);
  };
  errand->Meet(fb::Purpose::Save, options.folder, request,
               [=, this](const fb::GatheredT& gathered) {
                 const Status captured = Accept(gathered);
                 if (!own.ok()) return errand->End(own);
                 if (!captured.ok() || gathered.conclusion->save == 0)
                   return end(*gathered.conclusion);
                 if (options.fixed) options.fixed();
                 errand->Ask(AwaitSave(gathered.conclusion->save, options),
                             [errand, end](const Buffer& answer) {
                               const auto written = wire::Unpack<fb::ConclusionT>(answer.text());
                               written.ok() ? end(*written) : errand->End(written.status());
                             });
               });
}

cluster::Canceller Worker::Restore(std::string folder, Errand::Ended ended) {
  const auto restore = std::make_shared<ps::Restore>(
      endpoint_, client_, attendance_,
      Restore::Options{std::move(folder), rank_, underway_ && attendance_.opening()},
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
  return FailureIn(conclusion);
}

}  // namespace gradwire::ps
