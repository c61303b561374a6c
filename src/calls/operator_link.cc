#include "calls/operator_link.h"

namespace gradwire::internal {

Result<std::unique_ptr<OperatorLink>> OperatorLink::Open(Config config, Access access) {
  GW_ASSIGN(const auto scheduler, WithContext(Address::Parse(config.scheduler), "scheduler"));
  GW_ASSIGN(auto network, NewNetwork(config, access));
  config.log_dir.clear();
  config.verbosity = 0;
  auto context = std::make_unique<Context>(config, access == Access::kRead ? "reader" : "operator",
                                           std::move(network));
  context->identity.job = 0;
  context->identity.id = {};
  GW_ASSIGN(auto thread, LoopThread::Create(*context));
  return thread->driver.Run([&] {
    return std::make_unique<OperatorLink>(std::move(context), std::move(thread), scheduler, access);
  });
}

OperatorLink::OperatorLink(std::unique_ptr<Context> context, std::unique_ptr<LoopThread> thread,
                           const Address& scheduler, Access access)
    : access_(access),
      context_(std::move(context)),
      thread_(std::move(thread)),
      client_(thread_->endpoint, scheduler, config().heartbeat_timeout) {}

Result<Buffer> OperatorLink::Ask(cluster::Question question) {
  question.timeout = config().message_timeout;
  question.patient = true;
  return OnlyReply(operations_.BeginAndWait([&](const OperationPtr& operation) {
    const uint64_t id = client_.Ask(question, Settler(operation));
    operation->cancel = [this, id](const Status& cause) { client_.Cancel(id, cause); };
    return Status();
  }));
}

Result<Buffer> OperatorLink::AskWithOrWithoutSecret(std::unique_ptr<OperatorLink>& link,
                                                    const cluster::Question& question) {
  Result<Buffer> answer = link->Ask(question);
  Config other = link->config();
  if (answer.status().code() != Code::kPermissionDenied || !other.secret_file.empty())
    return answer;
  other.insecure = !other.insecure;
  GW_ASSIGN(link, Open(other, link->access_));
  return link->Ask(question);
}

}  // namespace gradwire::internal
