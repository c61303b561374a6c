#include "train/metrics.h"

#include <algorithm>

#include "train/errors.h"

namespace gradwire::train {
namespace {

// The chance that a positive row scores above a negative one.
std::optional<double> AreaUnderCurve(std::vector<Prediction>& predictions) {
  std::ranges::sort(predictions, {}, &Prediction::logit);
  double positives = 0;
  double negatives = 0;
  double wins = 0;
  for (auto tie = predictions.begin(); tie != predictions.end();) {
    const auto end = std::find_if(tie, predictions.end(),
                                  [&](const Prediction& p) { return p.logit != tie->logit; });
    const double tied_positives = std::ranges::count(tie, end, true, &Prediction::positive);
    const double tied_negatives = static_cast<double>(end - tie) - tied_positives;
    wins += tied_positives * (negatives + tied_negatives / 2);
    positives += tied_positives;
    negatives += tied_negatives;
    tie = end;
  }
  if (positives == 0 || negatives == 0) return std::nullopt;
  return wins / (positives * negatives);
}

}  // namespace

Metrics Score(std::vector<Prediction> predictions) {
  double correct = 0;
  double loss = 0;
  for (const auto [logit, positive] : predictions) {
    if (!std::isfinite(logit)) Refuse("the model overflowed; lower --lr, or scale the features");
    if ((logit > 0) == positive) ++correct;
    // log(1 + exp(-margin)), in a form that cannot overflow.
    const double margin = positive ? logit : -logit;
    loss += std::max(-margin, 0.0) + std::log1p(std::exp(-std::abs(margin)));
  }
  const auto count = static_cast<double>(predictions.size());
  return {.accuracy = correct / count, .auc = AreaUnderCurve(predictions), .logloss = loss / count};
}

}  // namespace gradwire::train
