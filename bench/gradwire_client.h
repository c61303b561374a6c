#pragma once

#include <array>
#include <optional>

#include "bench/client.h"
#include "gradwire/node.h"
#include "gradwire/table.h"

namespace gradwire::bench {

// Waits for all the workers, and returns their numbers by rank.
std::vector<std::vector<double>> GatherNumbers(Node& node, const std::vector<double>& own);

// Gradwire through its public interface. Echoes go to each server in turn.
class GradwireClient final : public Client {
 public:
  // `node` is a worker that has started. `table` names the one to open, if the trial needs one.
  GradwireClient(Node& node, const Trial& trial, const std::string& table);

  void StartEcho(const Buffer& payload) override;
  std::span<const std::byte> FinishEcho() override;
  void PushDense(const Buffer& values) override;
  void PullDense(std::span<float> out) override;
  void PushRows(std::span<const uint64_t> keys, std::span<const float> gradients) override;
  void PullRows(std::span<const uint64_t> keys, std::span<float> out) override;
  int rank() const override { return node_.rank(); }
  std::vector<std::vector<double>> Gather(const std::vector<double>& own) override {
    return GatherNumbers(node_, own);
  }
  double CpuSeconds(const Trial& trial) override;

  Node& node() { return node_; }
  const SparseTable& sparse() const { return *sparse_; }

 private:
  Node& node_;
  int servers_;
  int next_server_;
  std::optional<DenseTable> dense_;
  std::optional<SparseTable> sparse_;
  std::array<RequestId, kEchoesInFlight> echoes_;
  size_t started_ = 0;
  size_t finished_ = 0;
  Replies replies_;
};

}  // namespace gradwire::bench
