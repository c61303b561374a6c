#include "sim/readers.h"

#include "wire/codec.h"

namespace gradwire::sim {
namespace {

constexpr Duration kRest = std::chrono::milliseconds(150);
// Readers come and go for this long.
constexpr Duration kUnrest = std::chrono::milliseconds(1500);

}  // namespace

ReaderProcess::ReaderProcess(Simulation& simulation, Network& network, const Plan& plan,
                             Ledger& ledger, const std::string& host)
    : Process(simulation, host, "reader", {}, kHeartbeatTimeout),
      plan_(plan),
      ledger_(ledger),
      endpoint_(AddLoop(network.NewTransport(host, alive()))),
      scheduler_(endpoint_, kSchedulerAddress, kHeartbeatTimeout),
      timer_(endpoint_.loop()) {
  endpoint_.loop().Post([this] { Attach(); });
}

void ReaderProcess::Attach() {
  scheduler_.Ask(ps::Attachment::QuestionAfter(0), [this](const Result<Buffer>& answer) {
    const auto reply = answer.ok() ? wire::Unpack<fb::AttachedT>(answer->text()) : answer.status();
    const auto membership = reply.ok() ? ps::Attachment::MembershipIn(*reply) : reply.status();
    if (!membership.ok() || *membership == nullptr)
      return timer_.After(kRest, [this] { Attach(); });
    attachment_.emplace(endpoint_, plan_.config, kSchedulerAddress, reply->run, *membership);
    if (plan_.tables.synchronous) Glimpse();
  });
}

void ReaderProcess::Glimpse() {
  const bool dense = plan_.tables.dense && simulation_.random.Chance(0.5);
  Pull(Weights(dense), KeysOfWeights(dense), [this, dense](const Result<Floats>& weights) {
    for (size_t i = 0; weights.ok() && i < weights->size(); ++i)
      ledger_.glimpses.insert({dense, i, (*weights)[i]});
    timer_.After(simulation_.random.UpTo(kRest), [this] { Glimpse(); });
  });
}

void ReaderProcess::Pull(const store::Spec& spec, const Keys& keys,
                         const std::function<void(const Result<Floats>&)>& pulled) {
  endpoint_.loop().Post([=, this] { SubmitPull(attachment_->client(), spec, keys, pulled); });
}

Readers::Readers(Simulation& simulation, Network& network, const Plan& plan, Ledger& ledger,
                 std::function<void(const std::string&)> count)
    : simulation_(simulation),
      network_(network),
      plan_(plan),
      ledger_(ledger),
      count_(std::move(count)),
      readers_(plan.readers) {
  for (size_t reader = 0; reader < readers_.size(); ++reader) {
    for (int left = simulation.random.Between(1, 4); left > 0; --left) {
      simulation.After(simulation.random.UpTo(kUnrest / left), [this, alive = alive_, reader] {
        if (*alive) Meddle(reader);
      });
    }
  }
}

void Readers::Meddle(size_t reader) {
  std::unique_ptr<ReaderProcess>& process = readers_[reader];
  if (process == nullptr) {
    count_("reader comes");
    process =
        std::make_unique<ReaderProcess>(simulation_, network_, plan_, ledger_, StrCat("r", reader));
  } else if (simulation_.random.Chance(0.5)) {
    count_("reader hangs");
    process->Pause(simulation_.random.UpTo(kUnrest));
  } else {
    count_("reader dies");
    process.reset();
  }
}

void Readers::Audit(const Contents& model) {
  *alive_ = false;
  Keys keys;
  for (size_t push = 0; push < ledger_.pushes.size(); ++push)
    std::ranges::copy(KeysOfPush(push, /*dense=*/false), std::back_inserter(keys));
  for (const auto& reader : readers_) {
    if (reader == nullptr || !reader->attached() || keys.empty()) continue;
    const auto counts = std::make_shared<std::optional<Result<Floats>>>();
    reader->Pull(Counts(false), keys, [counts](const Result<Floats>& pulled) { *counts = pulled; });
    simulation_.RunUntil([&] { return counts->has_value(); }, kLostTimeout);
    const Result<Floats> pulled = counts->value_or(Status(Code::kDeadlineExceeded, "no answer"));
    Require(pulled.ok(), "a reader has lost its job: ", pulled.status());
    Require(*pulled == model.At(Counts(false), keys), "a reader misses what the servers hold");
    count_("reader follows to the end");
  }
}

}  // namespace gradwire::sim
