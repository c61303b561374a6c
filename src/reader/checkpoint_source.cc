// Reads the tables of a folder's newest checkpoint, and perhaps of each later one.
#include <atomic>

#include "base/path.h"
#include "base/text.h"
#include "checkpoint/series.h"
#include "reader/gate.h"
#include "reader/loaded_model.h"
#include "reader/model_source.h"

namespace gradwire::internal {
namespace {

constexpr Duration kLookEvery = std::chrono::milliseconds(50);
// A follower spends at most one part in this many of its time on looking, as a bucket is slow.
constexpr int kPausePerLook = 5;
// A checkpoint that could not be loaded is tried again this much later, unless another comes.
constexpr Duration kRetryAfter = std::chrono::seconds(10);

class CheckpointSource final : public ModelSource {
 public:
  CheckpointSource(std::string folder, const CheckpointOptions& options)
      : folder_(std::move(folder)),
        follows_(options.follow),
        context_({.log_sink = options.log_sink, .interrupted = options.interrupted}, "reader", {}) {
  }
  ~CheckpointSource() override { Close(); }

  Status Open(Duration wait) {
    const Time deadline = Later(context_.system_clock.Now(), wait);
    Result<bool> loaded = Refresh();
    while (loaded.status().code() == Code::kNotFound && context_.system_clock.Now() < deadline) {
      GW_RETURN_IF_ERROR(PauseUnlessInterrupted(context_.config));
      loaded = Refresh();
    }
    if (loaded.ok() && follows_) follower_.Add([this] { Follow(); });
    return loaded.status();
  }

  Result<std::vector<store::Spec>> List() override {
    return Reading([&]() -> Result<std::vector<store::Spec>> {
      std::vector<store::Spec> specs;
      for (const auto& [name, table] : model_.tables()) specs.push_back(table.spec);
      return specs;
    });
  }

  Result<std::optional<store::Spec>> Find(std::string_view name) override {
    return Reading([&]() -> Result<std::optional<store::Spec>> {
      const auto found = model_.tables().find(name);
      return found == model_.tables().end() ? std::nullopt : std::optional(found->second.spec);
    });
  }

  Status Pull(std::span<const Request> requests) override {
    return Reading([&]() -> Status {
      for (const auto& [spec, keys, out] : requests) {
        GW_ASSIGN(const LoadedModel::Table* table, TableLike(*spec));
        table->Pull(keys, out);
      }
      return {};
    });
  }

  Status Scan(const store::Spec& spec, const ReaderTable::Visitor& visit) override {
    const auto freeze = [&]() -> Result<std::unique_ptr<store::Snapshot>> {
      GW_ASSIGN(const LoadedModel::Table* table, TableLike(spec));
      const MutexLock lock(freezing_);
      return table->rows->TakeSnapshot();
    };
    GW_ASSIGN(const auto rows, Reading(freeze));
    for (uint64_t cursor = 0; const auto batch = rows->Read(cursor, store::Column::kValues);)
      visit(batch->keys, batch->values);
    return {};
  }

  Result<StateParts> Parts() override {
    return Reading([&]() -> Result<StateParts> { return model_.parts(); });
  }

  std::optional<CheckpointInfo> checkpoint() override {
    const auto info =
        Reading([&]() -> Result<std::optional<CheckpointInfo>> { return model_.info(); });
    return info.ok() ? *info : std::nullopt;
  }

  Result<bool> Refresh() override {
    if (orphaned()) return ForkedReader();
    if (gate_.IsPinnedHere())
      return Status(Code::kFailedPrecondition, "this thread has pinned the reader's checkpoint");
    const MutexLock lock(moving_);
    // A running job may prune a checkpoint while it is being read, and has a newer one then.
    std::string failed;
    Status failure;
    while (true) {
      GW_ASSIGN(auto newest, checkpoint::FindCheckpoint(*context_.disk, folder_));
      if (std::exchange(failed, newest.folder) == newest.folder) return failure;
      const Result<bool> moved = MoveTo(std::move(newest));
      if (moved.ok() || moved.status().code() == Code::kCancelled || closed_) return moved;
      failure = moved.status();
    }
  }

  std::shared_ptr<void> Pin() override {
    if (orphaned()) return {};
    return {this, [holder = gate_.Pin()](CheckpointSource* source) {
              if (!source->orphaned()) source->gate_.Unpin(holder);
            }};
  }

  void Close() override {
    if (orphaned() || closed_.exchange(true)) return;
    gate_.IgnorePins();
    follower_.Join();
    const MutexLock lock(moving_);
    Changing([this] {
      model_ = {};
      unusable_ = ReaderClosed();
    });
  }

  bool orphaned() const override { return follows_ && context_.fork.in_child(); }

 private:
  template <typename Read>
  std::invoke_result_t<Read> Reading(const Read& read) {
    if (orphaned()) return ForkedReader();
    gate_.BeginRead();
    const std::unique_ptr<Gate, void (*)(Gate*)> reading(&gate_,
                                                         [](Gate* gate) { gate->EndRead(); });
    GW_RETURN_IF_ERROR(unusable_);
    return read();
  }

  void Changing(const Task& change) GW_REQUIRES(moving_) {
    gate_.BeginChange();
    try {
      change();
    } catch (...) {
      // The tables may be half changed, so the next checkpoint is loaded whole.
      model_ = {};
      unusable_ = Fail(Code::kResourceExhausted, "the reader has lost its rows: ", ExceptionText());
    }
    gate_.EndChange();
  }

  Result<const LoadedModel::Table*> TableLike(const store::Spec& spec) const {
    const auto found = model_.tables().find(spec.name);
    if (found != model_.tables().end() && found->second.spec.options.dim == spec.options.dim &&
        found->second.spec.dense_size == spec.dense_size) {
      return &found->second;
    }
    return Fail(Code::kNotFound, "the reader has moved to ",
                model_.info().value_or(CheckpointInfo()).folder, ", which has no table ",
                Quote(spec.name), " of that shape");
  }

  Result<bool> MoveTo(checkpoint::Checkpoint newest) GW_REQUIRES(moving_) {
    const auto go_on = [this] {
      return closed_ ? ReaderClosed() : CheckNotInterrupted(context_.config);
    };
    GW_RETURN_IF_ERROR(go_on());
    if (model_.Holds(newest)) return false;
    try {
      GW_ASSIGN(auto update, model_.Read(*context_.disk, std::move(newest), go_on));
      Changing([&] {
        model_.Apply(update);
        unusable_ = {};
      });
    } catch (const std::bad_alloc&) {
      return Status(Code::kResourceExhausted, "there is not enough memory for the checkpoint");
    }
    GW_RETURN_IF_ERROR(unusable_);
    return true;
  }

  void Follow() {
    const Clock& clock = context_.system_clock;
    std::string failed;  // The last checkpoint that could not be loaded.
    Time retry_at;
    for (Time next_look; !closed_; std::this_thread::sleep_for(kLookEvery)) {
      const Time began = clock.Now();
      if (began < next_look) continue;
      auto newest = checkpoint::FindCheckpoint(*context_.disk, folder_);
      next_look = began + (kPausePerLook * (clock.Now() - began));
      if (newest.ok() && newest->folder == failed && began < retry_at) continue;
      Status status = newest.status();
      if (newest.ok()) {
        const std::string folder = newest->folder;
        const MutexLock lock(moving_);
        status = MoveTo(std::move(*newest)).status();
        failed = status.ok() ? "" : folder;
        retry_at = clock.Now() + kRetryAfter;
      }
      if (status.ok() || closed_) continue;
      context_.log.Repeating(LogLevel::kWarning, "follow_failed",
                             {{"folder", folder_}, {"cause", status.message()}});
    }
  }

  const std::string folder_;
  const bool follows_;
  Context context_;
  std::atomic<bool> closed_ = false;

  // These two change only under `moving_` and within a change of the gate. So holding either that
  // lock or a read of the gate is enough to look at them.
  LoadedModel model_;
  Status unusable_;
  Gate gate_;
  Mutex moving_;
  Mutex freezing_;  // Taking a snapshot changes a shard, though nothing that a pull looks at.
  BackgroundThreads follower_{*context_.memory, 1};
};

}  // namespace

Result<std::unique_ptr<ModelSource>> LoadCheckpoints(const std::string& folder,
                                                     const CheckpointOptions& options) {
  GW_ASSIGN(auto path, ResolveFolder(folder));
  auto source = std::make_unique<CheckpointSource>(std::move(path), options);
  GW_RETURN_IF_ERROR(source->Open(options.wait));
  return source;
}

}  // namespace gradwire::internal
