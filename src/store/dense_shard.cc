#include <algorithm>
#include <map>

#include "base/limits.h"
#include "store/floats.h"
#include "store/initializer.h"
#include "store/page_pool.h"
#include "store/shard_base.h"

namespace gradwire::store {
namespace {

// Chunks of this size go on huge pages, which speeds up the optimizer's pass and a socket's copy.
constexpr size_t kPooledBytes = 64 * limits::kKiB;

// Replies and snapshots share these buffers, so a write first copies a buffer that is shared.
struct DenseChunk {
  Buffer values;
  Buffer state;
};
using DenseChunks = std::map<uint64_t, DenseChunk>;

// The chunks that have been copied for the sake of a snapshot, which keeps this alive.
struct CopiedChunks {
  explicit CopiedChunks(std::shared_ptr<PagePool> pages) : pool(std::move(pages)) {}

  std::shared_ptr<PagePool> pool;
  HeldBytes held{*pool};
  RowSet keys;
};

class DenseSnapshot final : public Snapshot {
 public:
  DenseSnapshot(const ShardBase& shard, DenseChunks chunks, std::shared_ptr<void> copied = {})
      : Snapshot(shard.SharedSpec(), shard.SharedSettings(), shard.state_size()),
        chunks_(std::move(chunks)),
        copied_(std::move(copied)) {}

  uint64_t rows() const override { return chunks_.size(); }
  uint64_t candidates() const override { return 0; }

  std::optional<RowBatch> Read(uint64_t& cursor, Column column) const override {
    const auto found = chunks_.lower_bound(cursor);
    if (found == chunks_.end()) return std::nullopt;
    cursor = found->first + 1;
    const auto values = found->second.values.as<float>();
    const auto state = found->second.state.as<float>();
    RowBatch batch{.keys = {found->first}};
    if (Wants(column, Column::kValues)) batch.values.assign(values.begin(), values.end());
    if (Wants(column, Column::kState)) batch.state.assign(state.begin(), state.end());
    return batch;
  }

 private:
  DenseChunks chunks_;
  std::shared_ptr<void> copied_;
};

class DenseShard final : public ShardBase {
 public:
  using ShardBase::ShardBase;

  uint64_t rows() const override { return chunks_.size(); }
  bool Has(uint64_t key) const override { return chunks_.contains(key); }

  void TakeSpec(const Spec& spec) override {
    ShardBase::TakeSpec(spec);
    changes_.Clear();
  }

  uint64_t bytes() const override {
    uint64_t total = 0;
    for (const auto& [key, chunk] : chunks_) total += chunk.values.size() + chunk.state.size();
    return total;
  }

  void Pull(Keys keys, std::span<float> out, const FoundRows& /*found*/) const override {
    std::ranges::copy(Share(keys).as<float>(), out.begin());
  }

  Buffer Share(Keys keys) const override {
    if (keys.empty()) return {};
    const auto found = chunks_.find(keys[0]);
    return found == chunks_.end() ? InitialValues(keys[0]) : found->second.values;
  }

  Status Push(Keys keys, std::span<const float> gradients, uint64_t /*step*/,
              const FoundRows& /*found*/, std::span<const uint32_t> /*uses*/) override {
    if (keys.empty()) return {};
    DenseChunk& chunk = ChunkFor(keys[0]);
    const RowRef row{Unshared(chunk.values).data(), Unshared(chunk.state).data(), gradients.data()};
    updater().Apply({&row, 1}, gradients.size(), settings().learning_rate());
    return {};
  }

  Status Set(Keys keys, std::span<const float> values, uint64_t /*step*/) override {
    if (keys.empty()) return {};
    const auto [found, added] = chunks_.try_emplace(keys[0]);
    DenseChunk& chunk = found->second;
    NoteWritten(keys[0], chunk);
    if (added) chunk.state = InitialState(keys[0]);
    if (added || !chunk.values.unique()) chunk.values = Allocate(values.size_bytes());
    std::ranges::copy(values, chunk.values.as<float>().begin());
    return {};
  }

  Status Add(Keys keys, std::span<const float> changes, uint64_t /*step*/) override {
    if (!keys.empty()) Accumulate(Unshared(ChunkFor(keys[0]).values), changes);
    return {};
  }

  bool Grows(Keys keys) const override { return !keys.empty() && !chunks_.contains(keys[0]); }

  void Erase(Keys keys) override {
    for (const uint64_t key : keys) chunks_.erase(key);
    changes_.Clear();  // A checkpoint has no way to say that a chunk was erased.
  }

  std::optional<uint64_t> Vacate(uint64_t from) override {
    const auto found = chunks_.lower_bound(from);
    if (found == chunks_.end()) return std::nullopt;
    for (Buffer* buffer : {&found->second.values, &found->second.state}) {
      if (buffer->size() >= kPooledBytes && buffer->unique() &&
          definition().pool->IsToBeMoved(buffer->data())) {
        *buffer = CopyOf(buffer->as<float>());
      }
    }
    return found->first + 1;
  }

  ScanPage Scan(uint64_t /*from*/) const override { return {}; }

  std::unique_ptr<Snapshot> TakeSnapshot(Extent /*extent*/) override {
    auto copied = std::make_shared<CopiedChunks>(definition().pool);
    copied_ = copied;
    return std::make_unique<DenseSnapshot>(*this, chunks_, std::move(copied));
  }

  void BeginPeriod(uint64_t save, std::span<const uint64_t> kept) override {
    changes_.Begin(save, kept);
  }

  Status LoadChanges(uint64_t save, Keys written, Keys /*erased*/) override {
    changes_.Continue(save);
    for (const uint64_t key : written) {
      if (!chunks_.contains(key)) return NoSuchKey(key);
      changes_.NoteWritten(key);
    }
    return {};
  }

  Status LoadWhole(const RowBatch& batch) override {
    if (batch.keys.size() != 1 || batch.keys[0] >= spec().chunks()) return Misfit(batch);
    const uint32_t width = spec().Width(batch.keys[0]);
    if (batch.values.size() != width || batch.state.size() != updater().StateSize(width) ||
        !batch.stamps.empty() || !batch.sightings.empty()) {
      return Misfit(batch);
    }
    chunks_[batch.keys[0]] = {CopyOf(batch.values), CopyOf(batch.state)};
    changes_.NoteWritten(batch.keys[0]);
    return {};
  }

 private:
  ChangeLog& change_log() override { return changes_; }

  Changes ChangesIn(size_t first, size_t count, Extent /*extent*/) override {
    const ChangeLog::Period sum = ChangeLog::Sum(changes_.periods().subspan(first, count));
    DenseChunks written = chunks_;
    std::erase_if(written, [&](const auto& chunk) { return !sum.written.Has(chunk.first); });
    return {sum.save, std::make_unique<DenseSnapshot>(*this, std::move(written))};
  }

  Buffer Allocate(size_t bytes) const {
    if (bytes < kPooledBytes) return Buffer::Allocate(bytes);
    std::byte* page = definition().pool->Allocate(bytes);
    const auto free = [pool = definition().pool, bytes](std::byte* unused) {
      pool->Free(unused, bytes);
    };
    return {std::shared_ptr<std::byte>(page, free), page, bytes};
  }

  Buffer CopyOf(std::span<const float> floats) const {
    Buffer copy = Allocate(floats.size_bytes());
    std::copy_n(floats.data(), floats.size(), copy.as<float>().data());
    return copy;
  }

  std::span<float> Unshared(Buffer& buffer) const {
    if (!buffer.unique()) buffer = CopyOf(buffer.as<float>());
    return buffer.as<float>();
  }

  Buffer InitialValues(uint64_t key) const {
    Buffer values = Allocate(spec().Width(key) * sizeof(float));
    FillInitial(spec(), key, values.as<float>());
    return values;
  }

  Buffer InitialState(uint64_t key) const {
    Buffer state = Allocate(updater().StateSize(spec().Width(key)) * sizeof(float));
    std::ranges::fill(state.as<float>(), 0.0F);
    return state;
  }

  DenseChunk& ChunkFor(uint64_t key) {
    const auto [found, added] = chunks_.try_emplace(key);
    if (added) found->second = {InitialValues(key), InitialState(key)};
    NoteWritten(key, found->second);
    return found->second;
  }

  void NoteWritten(uint64_t key, const DenseChunk& chunk) {
    changes_.NoteWritten(key);
    const auto copied = copied_.lock();
    if (copied == nullptr || copied->keys.Has(key) || chunk.values.unique()) return;
    copied->keys.Add(key);
    copied->held.Set(copied->held.bytes() + chunk.values.size() + chunk.state.size());
  }

  DenseChunks chunks_;
  std::weak_ptr<CopiedChunks> copied_;  // For the latest snapshot.
  ChangeLog changes_;                   // A chunk's row number is its key.
};

}  // namespace

std::unique_ptr<Shard> NewDenseShard(std::shared_ptr<const Definition> definition,
                                     std::shared_ptr<const ShardOptimizer> optimizer) {
  return std::make_unique<DenseShard>(std::move(definition), std::move(optimizer));
}

}  // namespace gradwire::store
