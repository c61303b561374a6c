#include "ps/restorer.h"

#include <algorithm>

#include "ps/capture_writer.h"
#include "ps/errand.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

// Earlier jobs' checkpoints are no longer pruned.
constexpr size_t kKeptAncestors = 64;

}  // namespace

void Restorer::Host(const Guests& guests, const scheduler::Collectives::Conclude& conclude) {
  const fb::CourseT& course = journal_.state().course;
  bool loaded = course.restoring != 0 && guests.size() == course.restorers;
  for (const auto& [node, arrival, in_mid_loop] : guests) {
    const fb::ErrandT& report = *arrival.errand;
    loaded &= report.attempt == course.restoring;
    const Status own = wire::UnpackStatus(report.code, report.error);
    // Another worker may see a checkpoint where this one does not, which the next stage reports.
    const bool passing =
        report.attempt == 0 ? own.code() == Code::kNotFound : report.attempt != course.restoring;
    if (!own.ok() && !passing) return conclude(End(own));
  }
  loaded ? Switch(guests, conclude) : conclude(Deal(guests));
}

// All use the checkpoint that the first worker has found, though a newer one may appear meanwhile.
fb::ConclusionT Restorer::Deal(const Guests& guests) {
  const auto finder = std::ranges::find_if(
      guests, [](const auto& guest) { return !guest.arrival.errand->checkpoint.empty(); });
  if (finder == guests.end()) return End({Code::kNotFound, guests.front().arrival.errand->error});

  fb::ConclusionT plan;
  plan.again = true;
  plan.attempt = SaveNumber(journal_.view().summary.term, ++attempts_);
  plan.checkpoint = finder->arrival.errand->checkpoint;
  for (const auto& [node, arrival, in_mid_loop] : guests) {
    plan.ranks.push_back(node.rank);
    plan.node_ids.push_back(journal_.view().members.at(node).node_id);
  }
  journal_.state().course.restoring = plan.attempt;
  journal_.state().course.restorers = guests.size();
  journal_.Change().course = true;
  return plan;
}

void Restorer::Switch(const Guests& guests, const scheduler::Collectives::Conclude& conclude) {
  fb::ClocksT clocks;
  for (const auto& [node, arrival, in_mid_loop] : guests) {
    const uint64_t step = arrival.errand->step;
    clocks.ranks.emplace_back(step, step, 0, 0, node.rank, 0, fb::Presence::Training);
  }
  fb::ErrandT loaded = *guests.front().arrival.errand;
  loaded.lineage.resize(std::min(loaded.lineage.size(), kKeptAncestors));
  // A worker that joined now would learn a step that is about to change.
  client_->Submit(
      JobCall(*client_->sharding(), OpKind::Switch, journal_.state().course.restoring,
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

fb::ConclusionT Restorer::End(const Status& result) {
  const uint64_t attempt = std::exchange(journal_.state().course.restoring, 0);
  if (attempt != 0 && !result.ok())
    client_->Submit(JobCall(*client_->sharding(), OpKind::Discard, attempt), {});
  journal_.Change().course = true;
  return ConclusionOf(result);
}

}  // namespace gradwire::ps
