// Reads the tables of a running job.
#include "calls/operator_link.h"
#include "client/attachment.h"
#include "partition/rows_codec.h"
#include "partition/worker_states.h"
#include "reader/model_source.h"
#include "wire/codec.h"

namespace gradwire::internal {
namespace {

// What the scheduler has said of a job that has started.
struct FoundJob {
  Config config;  // The settings with which the job lets the reader in.
  uint64_t job;
  uint64_t run;
  std::shared_ptr<const cluster::Membership> membership;
};

Result<FoundJob> FindJob(const Config& config) {
  if (config.scheduler.empty()) {
    return Status(
        Code::kInvalidArgument,
        "nothing says where the job is; give `job_dir`, or `scheduler` and `secret_file`");
  }
  if (config.scheduler.starts_with(StrCat(kInProcessHost, ":"))) {
    return Status(Code::kInvalidArgument,
                  "a job that runs wholly in one process has no port to attach to; read its own "
                  "tables or its checkpoints, or start it with `gradwire run`");
  }
  GW_ASSIGN(auto link, OperatorLink::Open(config, Access::kRead));
  for (const Time deadline = Later(SystemClock().Now(), config.start_timeout);;) {
    GW_ASSIGN(const Buffer answer,
              OperatorLink::AskWithOrWithoutSecret(link, ps::Attachment::QuestionAfter(0)));
    GW_ASSIGN(const auto reply, wire::Unpack<fb::AttachedT>(answer.text()));
    GW_ASSIGN(auto membership, ps::Attachment::MembershipIn(reply));
    if (membership != nullptr) {
      FoundJob found{link->config(), reply.job, reply.run, std::move(membership)};
      found.config.encrypt = reply.encrypt;
      return found;
    }
    if (SystemClock().Now() >= deadline) {
      return Fail(Code::kDeadlineExceeded, "the job did not start within ",
                  FormatDuration(config.start_timeout), "; it waits for ",
                  reply.changes->summary->waits_for);
    }
    GW_RETURN_IF_ERROR(PauseUnlessInterrupted(config));
  }
}

class JobSource final : public ModelSource {
 public:
  JobSource(std::unique_ptr<Context> context, std::unique_ptr<LoopThread> thread,
            const FoundJob& job)
      : context_(std::move(context)), thread_(std::move(thread)) {
    thread_->driver.Run([&] {
      attachment_.emplace(thread_->endpoint, context_->config,
                          Address::Parse(job.config.scheduler).value(), job.run, job.membership);
    });
  }
  ~JobSource() override {
    Close();
    thread_->driver.Join();
  }

  Result<std::vector<store::Spec>> List() override {
    GW_ASSIGN(const auto replies, Collect([](const ps::Sharding& /*sharding*/) {
                return ps::PartitionCall(0, ps::ops::Describe{});
              }));
    GW_ASSIGN(const auto catalog, wire::Unpack<fb::CatalogT>(replies[0].text()));
    std::vector<store::Spec> specs;
    for (const auto& image : catalog.tables) {
      GW_ASSIGN(specs.emplace_back(), store::Spec::FromJson(image->spec));
    }
    return specs;
  }

  // A table that is being opened is in only some partitions, and is waited for.
  Result<std::optional<store::Spec>> Find(std::string_view name) override {
    const auto describe = [id = store::Spec::Sparse(name, {}).id](const ps::Sharding& sharding) {
      ps::TableCall call = ps::PartitionsCall(sharding, ps::ops::Describe{});
      call.table = id;
      return call;
    };
    const Time deadline = context_->clock.Now() + context_->config.heartbeat_timeout;
    while (true) {
      GW_ASSIGN(const auto replies, Collect(describe));
      std::optional<store::Spec> spec;
      size_t holders = 0;
      for (const Buffer& reply : replies) {
        GW_ASSIGN(const auto catalog, wire::Unpack<fb::CatalogT>(reply.text()));
        if (catalog.tables.empty() || holders++ > 0) continue;
        GW_ASSIGN(spec, store::Spec::FromJson(catalog.tables.front()->spec));
        spec->drops = catalog.drops;
      }
      if (holders == replies.size()) return spec;
      if (holders == 0 || context_->clock.Now() >= deadline) return std::optional<store::Spec>();
      GW_RETURN_IF_ERROR(PauseUnlessInterrupted(context_->config));
    }
  }

  Status Pull(std::span<const Request> requests) override {
    GW_ASSIGN(const auto sharding, CurrentSharding());
    ps::TableCalls calls;
    for (const auto& [spec, keys, out] : requests) {
      calls.push_back(spec->dense()
                          ? ps::DenseCall(*sharding, *spec, ps::ops::Pull{}, {}, out)
                          : ps::SparseCall(*sharding, *spec, ps::ops::Pull{},
                                           ps::KeyPlan::Make(*sharding, {keys}), {}, out));
    }
    ps::JoinAsBatch(calls);
    return Run(std::move(calls));
  }

  Status Scan(const store::Spec& spec, const ReaderTable::Visitor& visit) override {
    GW_ASSIGN(const auto sharding, CurrentSharding());
    return ps::ScanPartitions(
        spec, *sharding,
        [this](const ps::TableCall& call) -> Result<Buffer> {
          GW_ASSIGN(const auto replies, Collect([&](const ps::Sharding&) { return call; }));
          return replies[0];
        },
        visit);
  }

  Result<StateParts> Parts() override {
    GW_ASSIGN(const auto replies, Collect([](const ps::Sharding& /*sharding*/) {
                return ps::PartitionCall(0, ps::ops::State{});
              }));
    return ps::UnpackState(replies[0].text());
  }

  void Close() override {
    operations_.Run([this] {
      attachment_->Close(ReaderClosed());
      thread_->endpoint.Shutdown(ReaderClosed());
    });
  }

  bool orphaned() const override { return context_->fork.in_child(); }

 private:
  Result<std::shared_ptr<const ps::Sharding>> CurrentSharding() {
    if (orphaned()) return ForkedReader();
    return operations_.Run([this] { return attachment_->client().sharding(); });
  }

  // Returns the reply to each piece of the call that `make` gives.
  Result<std::vector<Buffer>> Collect(
      const std::function<ps::TableCall(const ps::Sharding&)>& make) {
    GW_ASSIGN(const auto sharding, CurrentSharding());
    ps::TableCalls calls;
    ps::TableCall& call = calls.emplace_back(make(*sharding));
    std::vector<Buffer> replies(call.pieces.size());
    call.sink = [&replies](size_t piece, const Buffer& reply) {
      replies[piece] = reply;
      return Status();
    };
    GW_RETURN_IF_ERROR(Run(std::move(calls)));
    return replies;
  }

  // Returns once every call has completed, so that none touches the caller's memory afterwards.
  Status Run(ps::TableCalls calls) {
    if (calls.empty()) return {};
    const auto start = [&](const OperationPtr& operation) {
      ps::Client& client = attachment_->client();
      operation->parts_left = calls.size();
      std::vector<uint64_t> ids;
      for (ps::TableCall& call : calls) {
        ids.push_back(client.Submit(std::move(call), [this, operation](const Status& status) {
          if (operation->error.ok()) operation->error = status;
          if (--operation->parts_left == 0) operations_.Settle(operation, {});
        }));
      }
      operation->cancel = [&client, ids](const Status& cause) {
        for (const uint64_t id : ids) client.Cancel(id, cause);
      };
      return Status();
    };
    return operations_.BeginAndWait(start).status();
  }

  const std::unique_ptr<Context> context_;
  const std::unique_ptr<LoopThread> thread_;
  Operations operations_{*context_, *thread_};
  std::optional<ps::Attachment> attachment_;  // The constructor sets it, as the loop's owner.
};

}  // namespace

Result<std::unique_ptr<ModelSource>> AttachToJob(const Config& config) {
  GW_ASSIGN(const FoundJob job, FindJob(config));
  GW_ASSIGN(auto network, NewNetwork(job.config, Access::kRead));
  auto context = std::make_unique<Context>(job.config, "reader", std::move(network));
  context->identity.job = job.job;
  context->identity.id = {};
  GW_ASSIGN(auto thread, LoopThread::Create(*context, {.direct = job.config.direct_links}));
  return std::make_unique<JobSource>(std::move(context), std::move(thread), job);
}

}  // namespace gradwire::internal
