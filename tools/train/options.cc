#include "train/options.h"

#include <charconv>

namespace gradwire::train {
namespace {

template <typename Rule>
Optimizer WithRate(double lr) {
  return Rule{.lr = lr};
}

}  // namespace

Result<Consistency> ParseConsistency(std::string_view text) {
  constexpr std::string_view kStale = "ssp:";
  if (text == "async") return Async{};
  if (text == "sync") return Sync{.average = true};
  if (text.starts_with(kStale)) {
    BoundedStaleness bound;
    const char* last = text.data() + text.size();
    const auto [end, error] = std::from_chars(text.data() + kStale.size(), last, bound.steps);
    if (error == std::errc() && end == last) return bound;
  }
  return Status(Code::kInvalidArgument,
                "'" + std::string(text) + "' is not async, sync, or ssp:N such as ssp:3");
}

std::vector<OptimizerChoice> OptimizerChoices() {
  return {
      {"adagrad", 0.05, WithRate<Adagrad>},
      {"rowwise-adagrad", 0.05, WithRate<RowwiseAdagrad>},
      {"sgd", 0.2, WithRate<Sgd>},
      {"momentum", 0.02, [](double lr) -> Optimizer { return Sgd{.lr = lr, .momentum = 0.9}; }},
      {"adam", 0.003, WithRate<Adam>},
      {"adamw", 0.003, WithRate<AdamW>},
      {"ftrl", 0.3, WithRate<Ftrl>},
      {"sum", 0.2, [](double /*lr*/) -> Optimizer { return Sum{}; }},
  };
}

}  // namespace gradwire::train
