#include "train/model.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <iomanip>
#include <sstream>
#include <utility>
#include <variant>

#include "train/errors.h"

namespace gradwire::train {
namespace {

// Factors that all start at zero would have no gradient.
constexpr Normal kFactorStart{.std = 0.01};
constexpr float kFactorPenalty = 0.01F;

// The row-wise form is for sparse tables, and for one value it is the plain form.
Optimizer ForBias(const Optimizer& optimizer) {
  const auto* rowwise = std::get_if<RowwiseAdagrad>(&optimizer);
  return rowwise != nullptr ? Adagrad{.lr = rowwise->lr} : optimizer;
}

// The sum of the rows' hashes, as a scan has no order.
uint64_t HashRows(const SparseTable& table) {
  uint64_t sum = 0;
  OrThrow(table.Scan([&](SparseTable::Keys keys, std::span<const float> values) {
    for (size_t i = 0; i < keys.size(); ++i) {
      const auto row = values.subspan(i * table.dim(), table.dim());
      const std::array<uint64_t, 2> parts = {keys[i], XXH3_64bits(row.data(), row.size_bytes())};
      sum += XXH3_64bits(parts.data(), sizeof parts);
    }
  }));
  return sum;
}

}  // namespace

Model::Rule Model::ChooseRule(const Options& options) {
  for (const OptimizerChoice& choice : OptimizerChoices()) {
    if (choice.name != options.optimizer) continue;
    const double lr = options.lr.value_or(choice.default_lr);
    Rule rule{choice.make(lr)};
    if (std::holds_alternative<Sum>(rule.optimizer)) rule.push_scale = static_cast<float>(-lr);
    return rule;
  }
  Refuse("there is no optimizer '", options.optimizer, "'");
}

Model::Model(Node& node, const Options& options)
    : node_(node),
      rule_(ChooseRule(options)),
      bias_(*DenseTable::Open(
          node, "bias",
          {.size = 1, .optimizer = ForBias(rule_.optimizer), .consistency = options.consistency})),
      weights_(*SparseTable::Open(node, "weights",
                                  {.optimizer = rule_.optimizer,
                                   .consistency = options.consistency,
                                   .storage = options.storage})) {
  if (options.model != "fm") return;
  factors_ = *SparseTable::Open(node, "factors",
                                {.dim = options.factors,
                                 .optimizer = rule_.optimizer,
                                 .init = kFactorStart,
                                 .seed = options.seed,
                                 .consistency = options.consistency,
                                 .storage = options.storage});
}

void Model::Learn(const Batch& batch, const Cursor& cursor) {
  Settle();
  if (!batch.empty()) {
    Parameters gradient = Gradient(batch, Pull(batch), kFactorPenalty);
    // The few rows at the end of an epoch must not count as much as a whole batch.
    const float scale = rule_.push_scale * static_cast<float>(batch.size()) /
                        static_cast<float>(cursor.layout.largest_batch());
    for (float& value : gradient.weights) value *= scale;
    for (float& value : gradient.factors) value *= scale;
    pending_.push_back(bias_.PushAsync(Buffer::Adopt(std::vector{gradient.bias * scale})));
    pending_.push_back(weights_.PushAsync(batch.keys(), gradient.weights));
    if (factors_) pending_.push_back(factors_->PushAsync(batch.keys(), gradient.factors));
  }
  pending_.push_back(node_.StepAsync(Buffer::Copy(cursor.Encode())));
}

void Model::Settle() {
  // Waits for all before it throws, since a pending pull still writes to its caller's memory.
  Status first_failure;
  for (const RequestId& id : pending_) {
    const Result<Replies> result = node_.Wait(id);
    if (first_failure.ok()) first_failure = result.status();
  }
  pending_.clear();
  OrThrow(first_failure);
}

std::vector<float> Model::Predict(const Batch& batch) {
  Settle();
  return Logits(batch, Pull(batch));
}

std::string Model::Digest() {
  Settle();
  float bias = 0;
  OrThrow(bias_.Pull({&bias, 1}));
  const std::array<uint64_t, 3> parts = {XXH3_64bits(&bias, sizeof bias), HashRows(weights_),
                                         factors_ ? HashRows(*factors_) : 0};
  std::ostringstream text;
  text << std::hex << std::setfill('0') << std::setw(16) << XXH3_64bits(parts.data(), sizeof parts);
  return text.str();
}

Parameters Model::Pull(const Batch& batch) {
  Parameters parameters{.rank = factors_ ? factors_->dim() : 0};
  parameters.Resize(batch.keys().size());
  pending_.push_back(bias_.PullAsync({&parameters.bias, 1}));
  pending_.push_back(weights_.PullAsync(batch.keys(), parameters.weights));
  if (factors_) pending_.push_back(factors_->PullAsync(batch.keys(), parameters.factors));
  Settle();
  return parameters;
}

}  // namespace gradwire::train
