#include "node/operator_link.h"

namespace gradwire::internal {

Result<std::unique_ptr<OperatorLink>> OperatorLink::Open(Config config) {
  const auto scheduler = Address::Parse(config.scheduler);
  GW_RETURN_IF_ERROR(scheduler.status().WithContext("scheduler"));
  auto network = NewNetwork(config);
  GW_RETURN_IF_ERROR(network);
  config.log_dir.clear();
  config.verbosity = 0;
  auto link = std::make_unique<OperatorLink>(config, std::move(*network));
  auto station = LoopThread::Create(link->context_);
  GW_RETURN_IF_ERROR(station);
  LoopThread& own = *(link->station_ = std::move(*station));
  link->operations_.emplace(link->context_, own.driver);
  own.driver.Run(
      [&] { link->client_.emplace(own.endpoint, *scheduler, config.heartbeat_timeout); });
  return link;
}

OperatorLink::OperatorLink(const Config& config, std::shared_ptr<net::Network> network)
    : context_(config, "operator", std::move(network)) {
  context_.identity.job = 0;
  context_.identity.id = {};
}

OperatorLink::~OperatorLink() {
  if (station_ != nullptr) station_->driver.Join();
}

Result<Buffer> OperatorLink::Ask(cluster::Question question) {
  question.timeout = context_.config.message_timeout;
  question.patient = true;
  CallOptions options;
  return OnlyReply(
      operations_->Wait(operations_->Begin(options, [&](const OperationPtr& operation) {
        const uint64_t id = client_->Ask(question, Settler(operation));
        operation->cancel = [this, id](const Status& cause) { client_->Cancel(id, cause); };
        return Status();
      })));
}

}  // namespace gradwire::internal
