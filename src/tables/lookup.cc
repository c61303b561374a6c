#include "gradwire/lookup.h"

#include <algorithm>
#include <variant>
#include <vector>

#include "base/limits.h"
#include "base/text.h"
#include "gradwire/table_batch.h"
#include "tables/merged_feature.h"

namespace gradwire {
namespace {

// Tables are pulled together until their rows have this size. The servers then work on those while
// the worker merges or pools others.
constexpr size_t kPulledTogetherBytes = 256 * limits::kKiB;

Status OutOfRange(std::string_view what, size_t index, size_t count) {
  return Fail(Code::kInvalidArgument, "there is no ", what, " ", index, " in a lookup of ", count);
}

}  // namespace

struct Lookup::State {
  // One table's part of the lookup.
  struct Share {
    size_t bytes() const { return keys.size() * dim * sizeof(float); }

    std::variant<SparseTable, ReaderTable> table;
    std::string_view name;  // The table keeps this alive.
    uint32_t dim;
    std::vector<size_t> features;
    size_t ids = 0;
    PooledVector<uint64_t> keys;
    Buffer rows;                    // After Pool, these are kept only for the gradients of weights.
    std::optional<RequestId> pull;  // This is set from Pull until Pool.
  };

  static std::unique_ptr<State> ForWorker(Node& node, std::span<const SparseTable> tables);
  static Result<Lookup> Make(std::unique_ptr<State> state, std::span<const Feature> given,
                             bool pulls);
  Status PullFromReader(const Reader& from);
  // Pulls the shares in order, and calls `prepare` for each when it is next.
  void PullShares(const auto& prepare);
  void PullTogether(std::span<Share* const> together) const;
  Status InFeature(size_t index, const Status& status) const {
    const std::string_view name = shares[features[index].table].name;
    return status.WithContext(StrCat("feature ", index, " on table ", Quote(name)));
  }

  Node* node = nullptr;  // Either this is set, or `reader` is.
  std::optional<Reader> reader;
  std::vector<Share> shares;
  // The shares with the most ids come first, so that little is left to pool once all have come.
  std::vector<Share*> in_turn;
  std::vector<internal::MergedFeature> features;
};

std::unique_ptr<Lookup::State> Lookup::State::ForWorker(Node& node,
                                                        std::span<const SparseTable> tables) {
  auto state = std::make_unique<State>(State{&node});
  for (const SparseTable& table : tables)
    state->shares.push_back({table, table.name(), table.dim()});
  return state;
}

Result<Lookup> Lookup::State::Make(std::unique_ptr<State> state, std::span<const Feature> given,
                                   bool pulls) {
  const size_t tables = state->shares.size();
  for (size_t index = 0; const Feature& feature : given) {
    if (feature.table >= tables) return OutOfRange("table", feature.table, tables);
    if ((state->shares[feature.table].ids += feature.ids.size()) > limits::kKeysPerCall)
      return Fail(Code::kInvalidArgument, "a table takes at most ", limits::kKeysPerCall, " ids");
    state->features.push_back({feature.table, state->shares[feature.table].dim});
    state->shares[feature.table].features.push_back(index++);
  }

  for (Share& share : state->shares) state->in_turn.push_back(&share);
  std::ranges::stable_sort(state->in_turn, std::greater(), &Share::ids);

  const auto merge = [&](Share& share) {
    store::KeyIndex index;
    for (const size_t own : share.features) state->features[own].Merge(given[own], index);
    share.keys.assign(index.keys().begin(), index.keys().end());
  };
  pulls ? state->PullShares(merge) : void(std::ranges::for_each(state->shares, merge));
  return Lookup(std::move(state));
}

void Lookup::State::PullShares(const auto& prepare) {
  auto unsent = in_turn.begin();
  size_t bytes = 0;
  const auto send_until = [&](auto end) {
    PullTogether({std::exchange(unsent, end), end});
    bytes = 0;
  };
  for (auto next = in_turn.begin(); next != in_turn.end(); ++next) {
    Share& share = **next;
    prepare(share);
    // A large table goes alone, since only then is it cut into requests that follow each other.
    if (share.bytes() >= kPulledTogetherBytes) send_until(next);
    if ((bytes += share.bytes()) >= kPulledTogetherBytes) send_until(next + 1);
  }
  send_until(in_turn.end());
}

void Lookup::State::PullTogether(std::span<Share* const> together) const {
  if (together.empty()) return;
  TableBatch batch(*node);
  std::vector<Buffer> borrowed;
  for (Share* share : together) {
    share->rows = borrowed.emplace_back(Buffer::Allocate(share->bytes()));
    batch.Pull(std::get<SparseTable>(share->table), share->keys, share->rows.as<float>());
    batch.entries_.back().distinct = true;
  }
  const RequestId pull = batch.RunAsync(
      {.callback = [borrowed = std::move(borrowed)](const Result<Replies>& /*result*/) {},
       .callback_handles_failure = false});
  for (Share* share : together) share->pull = pull;
  // This takes the replies that have come, which makes room for more requests.
  if (together.back() != in_turn.back()) std::ignore = node->WaitFor(pull, Duration::zero());
}

Status Lookup::State::PullFromReader(const Reader& from) {
  std::vector<ReaderPull> pulls;
  pulls.reserve(shares.size());
  for (Share& share : shares) {
    share.rows = Buffer::Allocate(share.bytes());
    pulls.push_back({std::get<ReaderTable>(share.table), share.keys, share.rows.as<float>()});
  }
  return from.Pull(pulls);
}

Lookup::Lookup(std::unique_ptr<State> state) : state_(std::move(state)) {}
Lookup::Lookup(Lookup&& other) noexcept = default;
Lookup& Lookup::operator=(Lookup&& other) noexcept = default;
Lookup::~Lookup() = default;

Result<Lookup> Lookup::Merge(Node& node, std::span<const SparseTable> tables,
                             std::span<const Feature> features) {
  return State::Make(State::ForWorker(node, tables), features, /*pulls=*/false);
}

Result<Lookup> Lookup::Start(Node& node, std::span<const SparseTable> tables,
                             std::span<const Feature> features) {
  return State::Make(State::ForWorker(node, tables), features, /*pulls=*/true);
}

Result<Lookup> Lookup::Merge(const Reader& reader, std::span<const ReaderTable> tables,
                             std::span<const Feature> features) {
  auto state = std::make_unique<State>(State{.reader = reader});
  for (const ReaderTable& table : tables) {
    const TableInfo& info = table.info();
    if (info.dense) return Fail(Code::kInvalidArgument, "table ", Quote(info.name), " is dense");
    state->shares.push_back({table, info.name, static_cast<uint32_t>(info.floats)});
  }
  return State::Make(std::move(state), features, /*pulls=*/false);
}

void Lookup::Pull() {
  if (!state_->reader) state_->PullShares([](const State::Share& /*share*/) {});
}

Status Lookup::Pool(std::span<const Bags> bags, std::span<const BagRows<float>> out) {
  auto& features = state_->features;
  if (bags.size() != features.size() || out.size() != features.size()) {
    return Fail(Code::kInvalidArgument, "Pool needs bags and an output for each of the ",
                features.size(), " features");
  }
  for (size_t index = 0; index < features.size(); ++index) {
    Status fit = features[index].TakeBags(bags[index]);
    if (fit.ok()) fit = features[index].CheckRoom(out[index].floats.size(), out[index].stride);
    if (!fit.ok()) return state_->InFeature(index, fit);
  }

  if (const auto& reader = state_->reader) GW_RETURN_IF_ERROR(state_->PullFromReader(*reader));
  for (State::Share* next : state_->in_turn) {
    State::Share& share = *next;
    if (!state_->reader) {
      if (!share.pull) return {Code::kFailedPrecondition, "each Pool needs a Pull before it"};
      GW_RETURN_IF_ERROR(state_->node->Wait(*std::exchange(share.pull, {})));
    }
    bool weighted = false;
    for (const size_t own : share.features) {
      store::PoolBags(features[own].bags(), share.rows.as<float>().data(), out[own].floats.data(),
                      out[own].stride);
      weighted |= !features[own].weights.empty();
    }
    if (!weighted) share.rows = {};
  }
  return {};
}

SparseTable::Keys Lookup::keys(size_t table) const {
  return table < state_->shares.size() ? state_->shares[table].keys : SparseTable::Keys();
}

std::vector<uint32_t> Lookup::Counts(size_t table) const {
  std::vector<uint32_t> counts(keys(table).size());
  if (counts.empty()) return counts;
  for (const size_t own : state_->shares[table].features) {
    for (const uint32_t row : state_->features[own].rows) {
      if (row != store::Bags::kLeftOut) ++counts[row];
    }
  }
  return counts;
}

Status Lookup::Reduce(size_t table, std::span<const BagRows<const float>> gradients,
                      std::span<float> out) const {
  if (table >= state_->shares.size()) return OutOfRange("table", table, state_->shares.size());
  const State::Share& share = state_->shares[table];
  if (gradients.size() != share.features.size() || out.size_bytes() != share.bytes()) {
    return Fail(Code::kInvalidArgument, "table ", Quote(share.name), " needs ",
                share.features.size(), " gradients, and room for ", share.keys.size(), " rows");
  }
  std::ranges::fill(out, 0.0F);
  for (auto gradient = gradients.begin(); const size_t own : share.features) {
    const auto& [floats, stride] = *gradient++;
    const internal::MergedFeature& feature = state_->features[own];
    if (const Status room = feature.CheckRoom(floats.size(), stride); !room.ok())
      return state_->InFeature(own, room);
    store::SpreadBags(feature.bags(), floats.data(), stride, out.data());
  }
  return {};
}

Status Lookup::ReduceToWeights(size_t feature, BagRows<const float> gradient,
                               std::span<float> out) const {
  if (feature >= state_->features.size())
    return OutOfRange("feature", feature, state_->features.size());
  const internal::MergedFeature& own = state_->features[feature];
  const State::Share& share = state_->shares[own.table];
  Status usable = own.CheckRoom(gradient.floats.size(), gradient.stride);
  if (out.size() != own.rows.size())
    usable = Fail(Code::kInvalidArgument, "it has ", own.rows.size(), " weights");
  if (share.pull || own.weights.size() != own.rows.size() ||
      (!own.rows.empty() && share.rows.size() != share.bytes())) {
    usable = {Code::kFailedPrecondition, "it has not been pooled with weights since the last Pull"};
  }
  if (!usable.ok()) return state_->InFeature(feature, usable);
  std::ranges::fill(out, 0.0F);
  store::WeighBags(own.bags(), share.rows.as<float>().data(), gradient.floats.data(),
                   gradient.stride, out.data());
  return {};
}

}  // namespace gradwire
