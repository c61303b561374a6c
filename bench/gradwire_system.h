#pragma once

#include <array>
#include <memory>
#include <optional>

#include "bench/system.h"
#include "gradwire/node.h"
#include "gradwire/table.h"

namespace gradwire::bench {

inline void OrThrow(const Status& status) {
  if (!status.ok()) throw Error(status);
}

// Gradwire through its public interface, with default settings.
class GradwireClient final : public Client {
 public:
  explicit GradwireClient(const Trial& trial);

  void StartEcho(const Buffer& payload) override;
  std::span<const std::byte> FinishEcho() override;
  void PushDense(const Buffer& values) override;
  void PullDense(std::span<float> out) override;
  void PushRows(std::span<const uint64_t> keys, std::span<const float> gradients) override;
  void PullRows(std::span<const uint64_t> keys, std::span<float> out) override;
  void Close() override;

  Node& node() { return *node_; }
  const SparseTable& sparse() const { return *sparse_; }

 private:
  std::unique_ptr<Node> node_;
  std::optional<DenseTable> dense_;
  std::optional<SparseTable> sparse_;
  std::array<RequestId, kEchoesInFlight> echoes_;
  size_t started_ = 0;
  size_t finished_ = 0;
  Replies replies_;
};

}  // namespace gradwire::bench
