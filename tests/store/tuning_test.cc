#include "store/tuning.h"

#include <cmath>

#include "store/helpers.h"

namespace gradwire::store {
namespace {

Result<OptimizerSettings> Tuned(const OptimizerSettings& from, const Tuning& to) {
  const auto numbers = from.NumbersFor(to);
  return numbers.ok() ? from.With(*numbers) : numbers.status();
}

TEST(Tuning, WhatTheRowsStateCannotFollowIsRefused) {
  const auto refusal = [](const Optimizer& from, const Tuning& to) {
    return Tuned(from, to).status().ToString();
  };
  EXPECT_THAT(refusal(Sgd{}, {Adam{}}), HasSubstr("cannot become adam"));
  EXPECT_THAT(refusal(Sgd{}, {Sgd{.dampening = 0.5}}), HasSubstr("dampening cannot change"));
  EXPECT_THAT(refusal(Adagrad{.lr_decay = 1}, {Adagrad{}}), HasSubstr("lr_decay cannot change"));
  EXPECT_THAT(refusal(Adagrad{}, {Adagrad{.initial_accumulator_value = 1}}), HasSubstr("initial"));
  EXPECT_THAT(refusal(Adam{}, {Adam{.betas = {1, 0}}}), HasSubstr("beta1 is 1"));
  EXPECT_THAT(refusal(AdamW{}, {AdamW{}, 1}), HasSubstr("for Adam and Adagrad"));
  EXPECT_THAT(refusal(CustomOptimizer{"a"}, {CustomOptimizer{"b"}}), HasSubstr("only the rate"));
  EXPECT_FALSE(OptimizerSettings(Sgd{}).With(std::array{1.0, 2.0}).ok());
}

TEST(Tuning, VelocitiesWaitWhileTheMomentumIsZero) {
  const auto shard = NewShard(SparseOptions{.optimizer = Sgd{.lr = 1, .momentum = 0.5}});
  Floats values;
  for (const double momentum : {0.5, 0.0, 0.25}) {
    shard->Tune(Tuned(shard->settings(), {Sgd{.lr = 1, .momentum = momentum}}).value());
    EXPECT_TRUE(shard->Push(KeyList{7}, Floats{4}, 0).ok());
    values.push_back(Pulled(*shard, {7})[0]);
  }
  EXPECT_THAT(values, ElementsAre(-4, -8, -13));
}

TEST(Tuning, RowsThatWereSavedWithoutVelocitiesGetZeros) {
  const Spec spec = Spec::Sparse("t", {.dim = 2, .optimizer = Sgd{.lr = 1}});
  const OptimizerSettings moving =
      Tuned(spec.options.optimizer, {Sgd{.lr = 1, .momentum = 0.5}}).value();
  const auto shard = Shard::Create(spec, 1, {}, NewPagePool(), moving).value();
  EXPECT_TRUE(shard->Load({.keys = {7}, .values = {1, 2}}).ok());
  EXPECT_TRUE(shard->Push(KeyList{7}, Floats{1, 1}, 0).ok());
  EXPECT_THAT(Pulled(*shard, {7}), ElementsAre(0, 1));
}

TEST(Tuning, RowsMayShareAdamsCountOfSteps) {
  const Adam adam{.lr = 1, .betas = {0.5, 0.75}, .eps = 1};
  const auto shard = NewShard(SparseOptions{.dim = 2, .optimizer = adam, .init = Constant{1}});
  for (const uint64_t steps : {2, 1}) shard->Tune(Tuned(shard->settings(), {adam, steps}).value());
  EXPECT_TRUE(shard->Push(KeyList{7}, Floats{2, -0.0F}, 0).ok());
  // Both moments are 1, and the count has stayed at 2.
  const float change = std::sqrt(1 - (0.75F * 0.75F)) / 0.75F / 2;
  EXPECT_THAT(Pulled(*shard, {7}), ElementsAre(testing::FloatNear(1 - change, 1e-6), 1));
}

}  // namespace
}  // namespace gradwire::store
