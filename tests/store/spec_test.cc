#include "store/spec.h"

#include <cmath>

#include "base/hash.h"
#include "store/helpers.h"

namespace gradwire::store {
namespace {

TEST(Spec, StoredFormIsStable) {
  EXPECT_EQ(
      Spec::Dense("w",
                  {.size = 5000, .optimizer = Sgd{.lr = 0.5}, .seed = 0, .consistency = Sync{}})
          .ToJson(),
      R"({"check_finite":true,"chunk_length":1264,"consistency":{"average":true,"type":"sync"},)"
      R"("init":{"type":"zeros"},"kind":"dense","name":"w","optimizer":{"dampening":0.0,)"
      R"("lr":0.5,"momentum":0.0,"nesterov":false,"type":"sgd","weight_decay":0.0},)"
      R"("seed":0,"size":5000,"wire":"fp32"})");
}

TEST(Spec, EveryOptionSurvivesJson) {
  const std::vector<Optimizer> optimizers = {Sum{},
                                             Assign{},
                                             Sgd{.momentum = 0.9, .nesterov = true},
                                             Adagrad{.lr_decay = 0.1},
                                             RowwiseAdagrad{.eps = 1e-3},
                                             Adam{.betas = {0.1, 0.2}},
                                             AdamW{.lr = 3},
                                             Ftrl{.l1 = 2},
                                             CustomOptimizer{"mine", 0.1, {{"a", -1.0 / 3}}}};
  const std::vector<Initializer> inits = {Zeros{}, Constant{2}, Uniform{-1, 3}, Normal{1, 2}};
  const std::vector<Consistency> modes = {Async{}, BoundedStaleness{7}, Sync{false}};
  for (size_t i = 0; i < optimizers.size(); ++i) {
    const Spec spec =
        Spec::Sparse("é \"x\"\n", {3, optimizers[i], inits[i % 4], UINT64_MAX, modes[i % 3],
                                   static_cast<WireType>(i % 3), false, 2, 5, 999, true});
    const Spec back = Spec::FromJson(spec.ToJson()).value();
    EXPECT_EQ(back.ToJson(), spec.ToJson());
    EXPECT_EQ(back.id, spec.id);
    EXPECT_EQ(back.options.seed, UINT64_MAX);
    EXPECT_EQ(back.DifferenceFrom(spec), "");
  }
}

// An older checkpoint lacks the options that came after it.
TEST(Spec, AnOptionThatTheTextLacksHasItsDefault) {
  const Spec spec = Spec::Sparse("t", {.dim = 4, .optimizer = Adam{}});
  std::string text = spec.ToJson();
  for (const std::string option : {R"("admit_after":1,)", R"("check_finite":true,)"}) {
    ASSERT_NE(text.find(option), std::string::npos) << text;
    text.erase(text.find(option), option.size());
  }
  EXPECT_EQ(Spec::FromJson(text).value().ToJson(), spec.ToJson());
}

TEST(Spec, ChunkLengthFollowsTheSize) {
  EXPECT_EQ(Spec::Dense("w", {.size = 1}).options.dim, 1024);
  EXPECT_EQ(Spec::Dense("w", {.size = 1 << 18}).options.dim, 1 << 16);
  EXPECT_EQ(Spec::Dense("w", {.size = 1 << 30}).options.dim, 131072);
  const Spec spec = Spec::Dense("w", {.size = 5000});
  EXPECT_EQ(spec.Width(3), 5000 - (3 * 1264));
  EXPECT_EQ(spec.PartitionOf(3, 7), (spec.PartitionOf(0, 7) + 3) % 7);
}

TEST(Spec, NamesTheBadOption) {
  const auto error = [](const SparseOptions& options) {
    return Spec::Sparse("t", options).Validate().ToString();
  };
  EXPECT_EQ(error({.dim = 0}), "invalid_argument: table \"t\": dim is 0; it takes 1 to 65536");
  EXPECT_THAT(error({.optimizer = Sgd{.lr = std::nan("")}}), HasSubstr("optimizer.lr is nan"));
  EXPECT_THAT(error({.optimizer = Sgd{.nesterov = true}}), HasSubstr("needs a momentum"));
  EXPECT_THAT(error({.optimizer = Adam{.betas = {0.9, 1}}}), HasSubstr("optimizer.beta2 is 1"));
  EXPECT_THAT(error({.optimizer = Ftrl{.lr = 0}}), HasSubstr("optimizer.lr is 0"));
  EXPECT_THAT(error({.optimizer = CustomOptimizer{}}), HasSubstr("optimizer.name"));
  EXPECT_THAT(error({.init = Uniform{2, 1}}), HasSubstr("init.low"));
  EXPECT_THAT(error({.admit_after = 0}), HasSubstr("admit_after"));
  EXPECT_THAT(error({.evict_at_cap = true}), HasSubstr("set max_bytes"));
  EXPECT_THAT(Spec::Dense("w", {}).Validate().message(), HasSubstr("size is 0"));
  EXPECT_THAT(Spec::Dense("w", {.size = UINT64_MAX}).Validate().message(), HasSubstr("size is"));
  EXPECT_THAT(Spec::Dense("w", {1, RowwiseAdagrad{}}).Validate().message(),
              HasSubstr("use Adagrad"));
  EXPECT_THAT(Spec::Sparse("", {}).Validate().message(), HasSubstr("name has 0 bytes"));
  EXPECT_THAT(Spec::Sparse("\xff", {}).Validate().message(), HasSubstr("UTF-8"));
}

TEST(Spec, RefusesJsonThatItDidNotWrite) {
  const std::string good = Spec::Sparse("t", {.seed = 0}).ToJson();
  const auto with = [&](const std::string& from, const std::string& to) {
    return std::string(good).replace(good.find(from), from.size(), to);
  };
  for (const std::string& bad :
       {std::string(), good.substr(1), std::string(100000, '[') + std::string(100000, ']'),
        with("\"dim\":1", "\"dim\":4294967297"), with("\"seed\":0", "\"seed\":-1"),
        with("\"seed\":0", "\"seed\":1e300"), with("\"seed\"", "\"new\":1,\"seed\""),
        with("sum", "lion"), with("sparse", "other"), with("\"fp32\"", "32")}) {
    EXPECT_EQ(Spec::FromJson(bad).status().code(), Code::kInvalidArgument) << bad.substr(0, 300);
  }
}

TEST(Spec, ATableWithNoSeedTakesOneFromItsName) {
  const auto first_row = [](const char* name, std::optional<uint64_t> seed) {
    return Pulled(*NewShard(Spec::Sparse(name, {.dim = 4, .init = Normal{}, .seed = seed})), {7});
  };
  EXPECT_NE(first_row("users", {}), first_row("items", {}));
  EXPECT_EQ(first_row("users", {}), first_row("items", HashBytes("users")));
  EXPECT_EQ(first_row("users", 0), first_row("items", 0));
  EXPECT_EQ(Spec::Dense("w", {.size = 1}).options.seed, HashBytes("w"));
}

TEST(Spec, ARestoredTableTakesTheOptionsThatLeaveItsRowsAlone) {
  const Spec saved = Spec::Sparse("t", {.optimizer = Sgd{.lr = 1}, .seed = 0, .max_bytes = 100});
  SparseOptions options = {.optimizer = Sgd{.lr = 2},
                           .consistency = Sync{},
                           .wire = WireType::kFloat16,
                           .check_finite = false,
                           .max_bytes = 200};
  const Spec restored = saved.OpenedAs(Spec::Sparse("t", options), false).value();
  options.seed = 0;
  EXPECT_EQ(restored.ToJson(), Spec::Sparse("t", options).ToJson());

  options.max_bytes = 0;
  options.admit_after = options.evict_idle_steps = 3;
  EXPECT_EQ(saved.OpenedAs(Spec::Sparse("t", options), false).value().options.admit_after, 3);
  options.optimizer = Adam{};
  EXPECT_THAT(
      saved.OpenedAs(Spec::Sparse("t", options), false).status().ToString(),
      testing::AllOf(
          testing::StartsWith(R"(failed_precondition: table "t" is open with other options than )"
                              R"(the checkpoint has: optimizer is "adam" here and "sgd" there.)"),
          testing::HasSubstr("warm_start")));
}

TEST(Spec, AnImportedTableFixesOnlyItsShape) {
  const Spec saved = Spec::Sparse("t", {.dim = 2});
  const Spec opened = Spec::Sparse("t", {2, Adam{}, Normal{}, 5});
  EXPECT_EQ(saved.OpenedAs(opened, true).value().ToJson(), opened.ToJson());
  EXPECT_THAT(saved.OpenedAs(Spec::Sparse("t", {.dim = 3}), true).status().message(),
              HasSubstr("dim is 3 here and 2 there"));
  EXPECT_THAT(saved.OpenedAs(Spec::Dense("t", {.size = 2}), true).status().message(),
              HasSubstr("kind is"));
}

TEST(Spec, ShowsTheDifference) {
  const Spec here = Spec::Sparse("t", {.dim = 8, .optimizer = Sgd{.lr = 0.5}});
  EXPECT_EQ(here.DifferenceFrom(Spec::Sparse("t", {.dim = 16, .optimizer = Sgd{.lr = 1}})),
            "dim is 8 here and 16 there; optimizer.lr is 0.5 here and 1.0 there");
  EXPECT_EQ(here.DifferenceFrom(Spec::Dense("t", {.size = 8})),
            R"(kind is "sparse" here and "dense" there; optimizer is "sgd" here and "sum" there)");
}

}  // namespace
}  // namespace gradwire::store
