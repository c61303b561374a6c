#include "coordinator/restorer.h"

#include <algorithm>

#include "cluster/meeting_client.h"
#include "server/capture_writer.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

// The lineage keeps this many earlier jobs. The checkpoints of older ones are not pruned.
constexpr size_t kKeptAncestors = 64;

}  // namespace

void Restorer::Host(const Participants& participants,
                    const scheduler::Meetings::Conclude& conclude) {
  const fb::CourseT& course = journal_.state().course;
  bool loaded = course.restoring != 0 && participants.size() == course.restorers;
  for (const auto& [node, arrival, in_mid_loop] : participants) {
    const fb::ReportT& report = *arrival.report;
    if (arrival.subject != participants.front().arrival.subject) {
      return conclude(End({Code::kInvalidArgument,
                           "the workers ask for different warm starts, or only some for one; give "
                           "them all the same folder and tables"}));
    }
    loaded &= report.attempt == course.restoring;
    const Status own = wire::UnpackStatus(report.code, report.error);
    // Another worker may see a checkpoint where this one does not, which the next stage reports.
    const bool ignorable =
        report.attempt == 0 ? own.code() == Code::kNotFound : report.attempt != course.restoring;
    if (!own.ok() && !ignorable) return conclude(End(own));
  }
  if (!loaded) return conclude(PlanAttempt(participants));
  const bool warm = !participants.front().arrival.subject.empty();
  warm ? Overlay(participants, conclude) : Switch(participants, conclude);
}

// All workers load the checkpoint that the first one found, even if a newer one appears meanwhile.
fb::ConclusionT Restorer::PlanAttempt(const Participants& participants) {
  const auto finder = std::ranges::find_if(participants, [](const auto& participant) {
    return !participant.arrival.report->checkpoint.empty();
  });
  if (finder == participants.end())
    return End({Code::kNotFound, participants.front().arrival.report->error});

  fb::ConclusionT plan{.checkpoint = finder->arrival.report->checkpoint,
                       .again = true,
                       .attempt = SaveNumber(journal_.view().summary.term, ++attempts_)};
  for (const auto& [node, arrival, in_mid_loop] : participants) {
    plan.ranks.push_back(node.rank);
    plan.node_ids.push_back(journal_.view().members.at(node).node_id);
  }
  journal_.state().course.restoring = plan.attempt;
  journal_.state().course.restorers = participants.size();
  journal_.Change().course = true;
  return plan;
}

void Restorer::Switch(const Participants& participants,
                      const scheduler::Meetings::Conclude& conclude) {
  fb::ClocksT clocks;
  for (const auto& [node, arrival, in_mid_loop] : participants) {
    const uint64_t step = arrival.report->step;
    clocks.ranks.emplace_back(step, step, 0, 0, node.rank, 0, fb::Presence::Training);
  }
  fb::ReportT loaded = *participants.front().arrival.report;
  loaded.lineage.resize(std::min(loaded.lineage.size(), kKeptAncestors));
  // A worker that joined now would learn a step that is about to change.
  client_->Submit(
      JobCall(*client_->sharding(), ops::Switch{journal_.state().course.restoring},
              wire::Pack(clocks)),
      [this, conclude, loaded, hold = scheduler_.HoldWorkers()](const Status& status) {
        if (status.ok()) {
          fb::CourseT& course = journal_.state().course;
          course.lineage.resize(1);
          course.lineage.insert(course.lineage.end(), loaded.lineage.begin(), loaded.lineage.end());
          course.incomplete_steps = loaded.incomplete_steps;
        }
        conclude(
            End(status.WithContext("only some partitions have the restored model; restore again")));
      });
}

// The job goes on with its own steps and its own lineage, so it never prunes what it started from.
void Restorer::Overlay(const Participants& participants,
                       const scheduler::Meetings::Conclude& conclude) {
  const fb::ReportT loaded = *participants.front().arrival.report;
  for (const auto& participant : participants) {
    if (participant.arrival.report->warm_start != loaded.warm_start) {
      return conclude(End({Code::kFailedPrecondition,
                           "a table was opened or dropped during the warm start; try it again"}));
    }
  }
  client_->Submit(JobCall(*client_->sharding(), ops::Overlay{journal_.state().course.restoring}),
                  [this, conclude, loaded, hold = scheduler_.HoldWorkers()](const Status& status) {
                    fb::ConclusionT conclusion = End(status.WithContext(
                        "only some partitions have the new rows; repeat the warm start"));
                    conclusion.checkpoint = loaded.checkpoint;
                    conclusion.warm_start = loaded.warm_start;
                    conclude(std::move(conclusion));
                  });
}

fb::ConclusionT Restorer::End(const Status& result) {
  const uint64_t attempt = std::exchange(journal_.state().course.restoring, 0);
  if (attempt != 0 && !result.ok())
    client_->Submit(JobCall(*client_->sharding(), ops::Discard{attempt}), {});
  journal_.Change().course = true;
  return cluster::ConclusionOf(result);
}

}  // namespace gradwire::ps
