#include "worker/workflow.h"

#include "base/text.h"

namespace gradwire::ps {

cluster::Canceller Workflow::canceller() {
  return [self = shared_from_this()](const Status& cause) { self->End(cause); };
}

void Workflow::End(Result<Buffer> result) {
  if (over()) return;
  if (const auto withdraw = std::exchange(withdraw_, {})) withdraw(result.status());
  OnEnd();
  std::exchange(ended_, {})(std::move(result));
}

Client::Completed Workflow::Then(Task next) {
  return [self = shared_from_this(), next = std::move(next)](const Status& status) {
    if (!status.ok()) return self->End(status);
    if (!self->over()) next();
  };
}

void Workflow::Call(TableCall call, Task next) {
  client_.Submit(std::move(call), Then(std::move(next)));
}

void Workflow::Drain(Task next) { client_.Drain(Then(std::move(next))); }

void Workflow::Ask(cluster::Question question, std::function<void(const Buffer&)> next) {
  withdraw_ = meetings_.ask()(
      std::move(question),
      [self = shared_from_this(), next = std::move(next)](const Result<Buffer>& answer) {
        self->withdraw_ = nullptr;
        if (!answer.ok()) return self->End(answer);
        if (!self->over()) next(*answer);
      });
}

void Workflow::Meet(fb::Purpose purpose, std::string subject, fb::ReportT report,
                    std::function<void(const fb::GatheredT&)> next) {
  fb::ArrivalT arrival;
  arrival.name = "gradwire/" + AsciiLower(fb::EnumNamePurpose(purpose));
  arrival.roles = cluster::RoleBit(Role::kWorker);
  arrival.brief = true;
  arrival.purpose = purpose;
  arrival.site = site_;
  arrival.subject = std::move(subject);
  arrival.report = std::make_unique<fb::ReportT>(std::move(report));
  withdraw_ = meetings_.Meet(
      std::move(arrival), {},
      [self = shared_from_this(), next = std::move(next)](const Result<fb::GatheredT>& gathered) {
        self->withdraw_ = nullptr;
        if (!gathered.ok()) return self->End(gathered.status());
        if (!gathered->conclusion)
          return self->End(Status(Code::kInternal, "the scheduler concluded nothing"));
        if (!self->over()) next(*gathered);
      });
}

}  // namespace gradwire::ps
