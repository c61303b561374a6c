#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "client/client.h"
#include "cluster/meeting_client.h"

namespace gradwire::ps {

// One of a worker's calls that take several turns of its loop, such as a save. It ends once. After
// that, and so after Cancel, none of its later stages runs.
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
  // All workers meet. The Gathered has a conclusion, which may be an error.
  void Meet(fb::Purpose purpose, std::string subject, fb::ReportT report,
            std::function<void(const fb::GatheredT&)> next);

 protected:
  bool over() const { return ended_ == nullptr; }
  virtual void OnEnd() {}
  Client::Completed Then(Task next);

  Client& client_;
  cluster::MeetingClient& meetings_;

 private:
  const uint64_t site_;  // As in fb::Arrival.
  Ended ended_;
  cluster::Canceller withdraw_;  // Of the question that is pending, if one is.
};

}  // namespace gradwire::ps
