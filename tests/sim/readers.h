#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/attachment.h"
#include "sim/ledger.h"
#include "sim/plan.h"

namespace gradwire::sim {

// The real ps::Attachment. It pulls the Weights again and again, and notes them in the ledger.
class ReaderProcess final : public Process {
 public:
  ReaderProcess(Simulation& simulation, Network& network, const Plan& plan, Ledger& ledger,
                const std::string& host);
  ~ReaderProcess() override { Silence(); }

  void Pull(const store::Spec& spec, const Keys& keys,
            const std::function<void(const Result<Floats>&)>& pulled);
  bool attached() const { return attachment_.has_value(); }

 private:
  void Attach();
  void Glimpse();

  const Plan& plan_;
  Ledger& ledger_;
  rpc::Endpoint& endpoint_;
  cluster::SchedulerClient scheduler_;
  std::optional<ps::Attachment> attachment_;
  rpc::Timer timer_;
};

// The readers of one job. They come, hang and die at random.
class Readers {
 public:
  Readers(Simulation& simulation, Network& network, const Plan& plan, Ledger& ledger,
          std::function<void(const std::string& event)> count);
  ~Readers() { *alive_ = false; }

  // Checks that each reader that is left has followed the job, which has settled on `model`.
  void Audit(const Contents& model);

 private:
  void Meddle(size_t reader);

  Simulation& simulation_;
  Network& network_;
  const Plan& plan_;
  Ledger& ledger_;
  const std::function<void(const std::string&)> count_;
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>(true);
  std::vector<std::unique_ptr<ReaderProcess>> readers_;
};

}  // namespace gradwire::sim
