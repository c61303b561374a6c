#include "bench/gradwire_client.h"

#include <string>

#include "bench/probes.h"
#include "bench/row_model.h"

namespace gradwire::bench {

std::vector<std::vector<double>> GatherNumbers(Node& node, const std::vector<double>& own) {
  if (node.num_workers() == 1) return {own};
  std::vector<std::vector<double>> all;
  for (const Buffer& value : *node.AllGather(Buffer::Adopt(own))) {
    all.emplace_back(value.as<double>().begin(), value.as<double>().end());
  }
  return all;
}

GradwireClient::GradwireClient(Node& node, const Trial& trial, const std::string& table)
    : node_(node), servers_(trial.setup.servers), next_server_(node.rank() % servers_) {
  if (trial.service == Service::kDense) {
    dense_ =
        *DenseTable::Open(node, table, {.size = trial.size / sizeof(float), .optimizer = Sum{}});
  } else if (trial.service == Service::kSparse) {
    sparse_ = *SparseTable::Open(node, table, OptionsOf(trial.setup.rows));
  }
}

void GradwireClient::StartEcho(const Buffer& payload) {
  echoes_[started_++ % kEchoesInFlight] =
      node_.SendMessageAsync(NodeId{Role::kServer, next_server_}, kEchoProbe, payload);
  if (++next_server_ == servers_) next_server_ = 0;
}

std::span<const std::byte> GradwireClient::FinishEcho() {
  replies_ = *node_.Wait(echoes_[finished_++ % kEchoesInFlight]);
  return replies_.at(0).bytes();
}

void GradwireClient::PushDense(const Buffer& values) { dense_->Push(values).ThrowIfError(); }

void GradwireClient::PullDense(std::span<float> out) { dense_->Pull(out).ThrowIfError(); }

void GradwireClient::PushRows(std::span<const uint64_t> keys, std::span<const float> gradients) {
  sparse_->Push(keys, gradients).ThrowIfError();
}

void GradwireClient::PullRows(std::span<const uint64_t> keys, std::span<float> out) {
  sparse_->Pull(keys, out).ThrowIfError();
}

double GradwireClient::CpuSeconds(const Trial& trial) {
  if (!trial.server_pids.empty()) return Client::CpuSeconds(trial);
  int64_t microseconds = CpuShare();
  if (rank() == 0) {
    for (const Buffer& reply : *node_.Wait(node_.BroadcastAsync(Role::kServer, kCpuProbe, {}))) {
      microseconds += std::stoll(std::string(reply.text()));
    }
  }
  return static_cast<double>(microseconds) / 1e6;
}

}  // namespace gradwire::bench
