#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "client/client.h"
#include "cluster/meeting_client.h"

namespace gradwire::ps {

// A worker's call that takes several turns of its loop, such as a save. It ends exactly once, by
// End or through its canceller, and none of its stages runs after that.
class Workflow : public std::enable_shared_from_this<Workflow> {
 public:
  using Ended = std::function<void(Result<Buffer>)>;

  Workflow(Client& client, cluster::MeetingClient& meetings, Ended ended, uint64_t site = 0)
      : client_(client), meetings_(meetings), site_(site), ended_(std::move(ended)) {}
  virtual ~Workflow() = default;

  cluster::Canceller canceller();
  void End(Result<Buffer> result);

  // These end the workflow if they fail, and otherwise go on with `next`.
  void Call(TableCall call, Task next);
  void Drain(Task next);
  void Ask(cluster::Question question, std::function<void(const Buffer&)> next);
  // Meets all other workers. `next` always gets a conclusion, which may be an error.
  void Meet(fb::Purpose purpose, std::string subject, fb::ReportT report,
            std::function<void(const fb::GatheredT&)> next);

 protected:
  bool over() const { return ended_ == nullptr; }
  virtual void OnEnd() {}
  Client::Completed Then(Task next);

  Client& client_;
  cluster::MeetingClient& meetings_;

 private:
  const uint64_t site_;  // See fb::Arrival::site.
  Ended ended_;
  cluster::Canceller withdraw_;  // It cancels the pending question or meeting, if there is one.
};

}  // namespace gradwire::ps
