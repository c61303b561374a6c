#include "bench/gradwire_system.h"

#include <string>
#include <utility>

namespace gradwire::bench {
namespace {

std::unique_ptr<Node> CreateNode(const Trial& trial, Role role, int rank) {
  Config config;
  config.role = role;
  config.rank = rank;
  config.scheduler = "127.0.0.1:" + std::to_string(trial.port);
  config.hosts_scheduler = role == Role::kServer && rank == 0;
  config.servers = trial.replicas;
  config.replicas = trial.replicas;
  config.share_memory = trial.transport != "tcp";
  config.log_dir = trial.folder + "/logs";
  return *Node::Create(std::move(config));
}

void ServeGradwire(const Trial& trial, int rank) {
  const std::unique_ptr<Node> node = CreateNode(trial, Role::kServer, rank);
  node->Handle("echo", [](const Request& request) { request.Reply(request.payload()); });
  OrThrow(node->Start());
  // How the job ends is for the worker to report.
  (void)node->Finish();
}

}  // namespace

GradwireClient::GradwireClient(const Trial& trial) : node_(CreateNode(trial, Role::kWorker, 0)) {
  OrThrow(node_->Start());
  if (trial.service == Service::kDense) {
    dense_ = *DenseTable::Open(*node_, "dense", {.size = trial.size, .optimizer = Sum{}});
  } else if (trial.service == Service::kSparse) {
    sparse_ =
        *SparseTable::Open(*node_, "sparse", {.dim = kRowFloats, .optimizer = Sgd{.lr = kSgdRate}});
  }
}

void GradwireClient::StartEcho(const Buffer& payload) {
  echoes_[started_++ % kEchoesInFlight] =
      node_->SendMessageAsync(NodeId{Role::kServer, 0}, "echo", payload);
}

std::span<const std::byte> GradwireClient::FinishEcho() {
  replies_ = *node_->Wait(echoes_[finished_++ % kEchoesInFlight]);
  return replies_.at(0).bytes();
}

void GradwireClient::PushDense(const Buffer& values) { OrThrow(dense_->Push(values)); }

void GradwireClient::PullDense(std::span<float> out) { OrThrow(dense_->Pull(out)); }

void GradwireClient::PushRows(std::span<const uint64_t> keys, std::span<const float> gradients) {
  OrThrow(sparse_->Push(keys, gradients));
}

void GradwireClient::PullRows(std::span<const uint64_t> keys, std::span<float> out) {
  OrThrow(sparse_->Pull(keys, out));
}

void GradwireClient::Close() { OrThrow(node_->Finish()); }

System GradwireSystem() {
  return {.name = "gradwire",
          .transports = {"tcp", "shm"},
          .replicates = true,
          .serve = ServeGradwire,
          .connect = [](const Trial& trial) -> std::unique_ptr<Client> {
            return std::make_unique<GradwireClient>(trial);
          }};
}

}  // namespace gradwire::bench
