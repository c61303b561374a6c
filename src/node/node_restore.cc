// Restoring. The workers share the files between them, check them all, and only then send the rows
// as ordinary writes, which is what makes any number of servers, partitions and replicas work.
#include <bit>
#include <deque>
#include <map>

#include "checkpoint/folder.h"
#include "checkpoint/shard_file.h"
#include "gradwire/node.h"
#include "node/services.h"
#include "node/table_calls.h"

namespace gradwire {
namespace {

using checkpoint::SavedTable;

// Null for an optimizer that has none.
double* LearningRateOf(Optimizer& optimizer) {
  return std::visit(
      [](auto& settings) -> double* {
        if constexpr (requires { settings.lr; }) return &settings.lr;
        return nullptr;
      },
      optimizer);
}

// Options that leave the rows' meaning alone may differ from those that were saved.
Status CheckFits(const SavedTable& saved, table::Spec open) {
  table::Spec stored = saved.spec;
  if (saved.values_only) {
    const uint32_t dim = std::exchange(stored.options, open.options).dim;
    stored.options.dim = dim;
  }
  stored.options.consistency = open.options.consistency;
  stored.options.wire = open.options.wire;
  stored.options.check_finite = open.options.check_finite;
  if (stored.options.max_bytes > 0 && open.options.max_bytes > 0)
    stored.options.max_bytes = open.options.max_bytes;
  double* stored_lr = LearningRateOf(stored.options.optimizer);
  const double* open_lr = LearningRateOf(open.options.optimizer);
  if (stored_lr != nullptr && open_lr != nullptr) *stored_lr = *open_lr;
  const std::string difference = open.DifferenceFrom(stored);
  if (difference.empty()) return {};
  return Fail(Code::kFailedPrecondition, "table ", Quote(open.name),
              " is open with other options than the checkpoint has: ", difference);
}

class Restorer {
 public:
  explicit Restorer(internal::Runtime& runtime) : runtime_(runtime), disk_(*runtime.context.disk) {}

  Result<Restored> Run(const std::string& folder, int rank) {
    GW_RETURN_IF_ERROR(runtime_.Run([&] { return runtime_.FindTables(); }));
    GW_RETURN_IF_ERROR(runtime_.DrainTables());
    GW_RETURN_IF_ERROR(OpenTogether(folder));
    GW_RETURN_IF_ERROR(AgreeOn(Check()));
    GW_RETURN_IF_ERROR(AgreeOn(index_ == 0 ? Clear() : Status()));
    GW_RETURN_IF_ERROR(AgreeOn(Load()));
    GW_RETURN_IF_ERROR(AgreeOn(index_ == 0 ? Rewind() : Status()));

    const checkpoint::Manifest& manifest = checkpoint_.manifest;
    const auto tables = runtime_.Run([&] {
      auto client = runtime_.FindTables();
      if (client.ok()) (*client)->SetStep(manifest.step);
      return client.status();
    });
    GW_RETURN_IF_ERROR(tables);
    runtime_.context.log.Info("restored",
                              {{"folder", checkpoint_.folder}, {"step", manifest.step}});
    Restored restored{manifest.step};
    if (static_cast<size_t>(rank) < manifest.worker_states.size()) {
      restored.state = Buffer::Copy(manifest.worker_states[rank]);
      // The next checkpoint has it too, even if this worker sets no other before then.
      GW_RETURN_IF_ERROR(RunCall(runtime_, [&](const ps::Sharding& sharding) {
        return ps::PartitionCall(sharding.first(), ps::OpKind::SetState, 0,
                                 Buffer::Copy(restored.state.bytes()));
      }));
    }
    return restored;
  }

 private:
  // Every meeting has one name and says which it is. So a worker that is dropped or restarted fails
  // the restore for all, where the others would go on without its files or wait for it elsewhere.
  Result<internal::Gathered> Meet(std::string_view value) {
    const char meeting = ++meetings_;
    auto all =
        Gather(runtime_, {.name = "gradwire/restore"}, Buffer::Copy(meeting + std::string(value)));
    GW_RETURN_IF_ERROR(all);
    bool same_workers = meeting == 1 || all->values.size() == workers_;
    for (Buffer& other : all->values) {
      same_workers &= other.text().starts_with(meeting);
      other = other.Slice(1, other.size());
    }
    if (same_workers) return all;
    return Status(Code::kUnavailable,
                  "a worker came or went during the restore; restore again before training");
  }

  Status AgreeOn(const Status& own) {
    const auto all = Meet(internal::PackVerdict(own).text());
    return all.ok() ? internal::FirstFailure(all->values) : all.status();
  }

  // All use the checkpoint that the first worker finds, though a newer one may appear meanwhile.
  Status OpenTogether(const std::string& folder) {
    auto found = checkpoint::OpenCheckpoint(disk_, folder);
    const auto all = Meet(found.ok() ? found->folder : "");
    GW_RETURN_IF_ERROR(all);
    index_ = all->own_index;
    workers_ = all->values.size();
    const std::string chosen(all->values[0].text());
    if (!chosen.empty() && (!found.ok() || found->folder != chosen))
      found = checkpoint::OpenCheckpoint(disk_, chosen);
    Status opened = found.status();
    const auto any = std::ranges::find_if_not(all->values, &Buffer::empty);
    if (opened.code() == Code::kNotFound && any != all->values.end()) {
      opened = Fail(Code::kFailedPrecondition, "only some workers see ", any->text(),
                    "; restore from a folder that all hosts share");
    }
    if (found.ok()) checkpoint_ = std::move(*found);
    return AgreeOn(opened);
  }

  template <typename Visit>
  Status ForOwnFiles(const Visit& visit) const {
    const auto& shards = checkpoint_.manifest.shards;
    for (size_t i = index_; i < shards.size(); i += workers_) GW_RETURN_IF_ERROR(visit(shards[i]));
    return {};
  }

  Status Check() {
    for (const SavedTable& saved : checkpoint_.manifest.tables) {
      auto open = FindSpec(runtime_, saved.spec.name);
      if (open.status().code() == Code::kNotFound && saved.values_only) {
        return Fail(Code::kFailedPrecondition, "table ", Quote(saved.spec.name),
                    " was imported without options, so open it before restoring");
      }
      if (open.status().code() == Code::kNotFound) open = saved.spec;
      GW_RETURN_IF_ERROR(open.ok() ? CheckFits(saved, *open) : open.status());
      specs_.emplace(saved.spec.name, std::move(*open));
    }
    return ForOwnFiles(
        [&](const auto& shard) { return checkpoint::VerifyShard(disk_, checkpoint_, shard); });
  }

  Status Clear() {
    for (const auto& [name, spec] : specs_) GW_RETURN_IF_ERROR(CreateTable(runtime_, spec));
    for (const SavedTable& saved : checkpoint_.manifest.tables) {
      table::Spec& spec = specs_.at(saved.spec.name);
      const double* own = LearningRateOf(spec.options.optimizer);
      const double lr = saved.values_only && own != nullptr ? *own : saved.learning_rate;
      GW_RETURN_IF_ERROR(RunCall(runtime_, [&](const ps::Sharding& sharding) {
        const auto clear = PartitionsCall(sharding, ps::OpKind::Clear, std::bit_cast<uint64_t>(lr));
        return ForEveryGroup(sharding, OnTable(spec, clear));
      }));
    }
    return {};
  }

  static ps::TableCall SetCall(const ps::Sharding& sharding, const table::Spec& spec,
                               const table::RowBatch& rows) {
    if (!spec.dense()) {
      return ForEveryGroup(sharding,
                           SparseCall(sharding, spec, ps::OpKind::Set,
                                      ps::KeyPlan::Make(sharding, rows.keys), rows.values, {}));
    }
    auto call =
        ps::PartitionCall(sharding.first() + spec.PartitionOf(rows.keys[0], sharding.partitions),
                          ps::OpKind::Set, 0, Buffer::Adopt(rows.values));
    call.pieces[0].chunk = rows.keys[0];
    return ForEveryGroup(sharding, OnTable(spec, std::move(call)));
  }

  Status Load() {
    constexpr size_t kBatchesInFlight = 8;
    std::deque<RequestId> pending;
    const auto wait_until = [&](size_t left) {
      Status first;
      for (; pending.size() > left; pending.pop_front()) {
        const Status loaded = runtime_.operations->Wait(pending.front()).status();
        if (first.ok()) first = loaded;
      }
      return first;
    };
    const Status sent = ForOwnFiles([&](const checkpoint::ShardFile& shard) {
      return ReadShard(disk_, checkpoint_, shard,
                       [&](const SavedTable& saved, const table::RowBatch& rows) {
                         const table::Spec& spec = specs_.at(saved.spec.name);
                         pending.push_back(SubmitCall(runtime_, [&](const ps::Sharding& sharding) {
                           return saved.values_only ? SetCall(sharding, spec, rows)
                                                    : LoadCall(sharding, spec, rows);
                         }));
                         return wait_until(kBatchesInFlight);
                       });
    });
    const Status rest = wait_until(0);
    return sent.ok() ? rest : sent;
  }

  Status Rewind() {
    return RunCall(runtime_, [&](const ps::Sharding& sharding) {
      return ForEveryGroup(sharding,
                           PartitionsCall(sharding, ps::OpKind::Rewind, checkpoint_.manifest.step));
    });
  }

  internal::Runtime& runtime_;
  Disk& disk_;
  checkpoint::Checkpoint checkpoint_;
  char meetings_ = 0;
  size_t index_ = 0;
  size_t workers_ = 1;
  std::map<std::string, table::Spec> specs_;  // As the job has them.
};

}  // namespace

Result<Restored> Node::Restore(const std::string& folder) {
  return Restorer(*runtime_).Run(folder, rank());
}

}  // namespace gradwire
