#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "support/job.h"

namespace gradwire {
namespace {

class ManyTablesTest : public testing::Test {
 protected:
  using Values = std::vector<float>;
  using Ids = std::vector<uint64_t>;

  SparseTable Open(const std::string& name, const SparseOptions& options) {
    return SparseTable::Open(node_, name, options).value();
  }
  // A heartbeat would count too, so this takes the fewest of several runs.
  uint64_t RequestsOf(const TableBatch& batch) {
    uint64_t fewest = UINT64_MAX;
    for (int run = 0; run < kRuns; ++run) {
      const uint64_t before = node_.counters().requests_sent;
      EXPECT_THAT(batch.Run(), Succeeds());
      fewest = std::min(fewest, node_.counters().requests_sent - before);
    }
    return fewest;
  }

  static constexpr int kRuns = 4;
  TcpJob job_{{.workers = 1, .servers = 2, .lanes = 2}};
  Node& node_ = job_.Start().worker();
};

TEST_F(ManyTablesTest, ABatchTakesOneRequestForEachLaneAndKeepsItsOrder) {
  Ids keys(300);
  std::iota(keys.begin(), keys.end(), 0);
  const Values ones(keys.size() * 26, 1);
  std::vector<Values> pulled(27);
  TableBatch batch(node_);
  for (uint32_t dim = 1; dim <= 26; ++dim) {
    const Optimizer optimizer = dim % 2 == 0 ? Optimizer(Sgd{.lr = 2}) : Sum{};
    const SparseTable table = Open(StrCat(dim), {.dim = dim, .optimizer = optimizer});
    pulled[dim].resize(keys.size() * dim);
    batch.Push(table, keys, std::span(ones).first(pulled[dim].size()));
    batch.Pull(table, keys, pulled[dim]);
  }
  const auto dense = DenseTable::Open(node_, "dense", {.size = ones.size()}).value();
  pulled[0].resize(ones.size());
  batch.Push(dense, ones);
  batch.Pull(dense, pulled[0]);

  EXPECT_EQ(RequestsOf(batch), 4);
  for (size_t dim = 0; dim <= 26; ++dim)
    EXPECT_THAT(pulled[dim], testing::Each(dim > 0 && dim % 2 == 0 ? -2 * kRuns : kRuns));
  EXPECT_EQ(RequestsOf(TableBatch(node_)), 0);
}

TEST_F(ManyTablesTest, ABatchMayHaveMorePiecesAndBytesThanARequest) {
  Ids keys(20'000);
  std::iota(keys.begin(), keys.end(), 0);
  const Values ones(keys.size() * 64, 1);
  Values wide_rows(ones.size());
  Values narrow_rows(200);
  const SparseTable wide = Open("wide", {.dim = 64});
  const SparseTable narrow = Open("narrow", {});
  TableBatch batch(node_);
  batch.Push(wide, keys, ones);
  for (int push = 0; push < 400; ++push)
    batch.Push(narrow, std::span(keys).first(200), std::span(ones).first(200));
  batch.Pull(wide, keys, wide_rows);
  batch.Pull(narrow, std::span(keys).first(200), narrow_rows);
  ASSERT_THAT(batch.Run(), Succeeds());
  EXPECT_TRUE(wide_rows == ones);
  EXPECT_THAT(narrow_rows, testing::Each(400));
}

TEST_F(ManyTablesTest, AFailedBatchSaysWhetherAnyPushWasApplied) {
  const SparseTable dropped = Open("dropped", {});
  const SparseTable kept = Open("kept", {});
  const Ids key = {7};
  const auto push_both = [&](const Values& first) {
    TableBatch batch(node_);
    const Values one = {1};
    batch.Push(dropped, key, first);
    batch.Push(kept, key, one);
    return batch.Run();
  };
  for (const Values& bad : {Values{NAN}, Values{1, 1}}) {
    const Status refused = push_both(bad);
    EXPECT_THAT(refused, FailsWith(Code::kInvalidArgument, "dropped"));
    EXPECT_EQ(refused.outcome(), Outcome::kNotApplied);
  }
  ASSERT_THAT(node_.DropTable("dropped"), Succeeds());
  const Status partly = push_both({1});
  EXPECT_THAT(partly, FailsWith(Code::kNotFound, "dropped"));
  EXPECT_EQ(partly.outcome(), Outcome::kPartlyApplied);
  Values row(1);
  ASSERT_THAT(kept.Pull(key, row), Succeeds());
  EXPECT_EQ(row[0], 1);
}

TEST_F(ManyTablesTest, ALookupPoolsFeaturesSideBySideAndReducesTheirGradients) {
  const std::array tables = {Open("items", {}), Open("users", {.dim = 2, .init = Constant{5}})};
  ASSERT_THAT(tables[0].Set(Ids{1, 2, 3}, Values{1, 10, 100}), Succeeds());
  const Ids seen = {3, 0, 1, 3};
  const Ids users = {8, 8};
  const Ids item = {2, 3};
  const std::array<Feature, 3> features = {{{0, seen, 0}, {1, users}, {0, item}}};
  const std::vector<int64_t> offsets = {0, 3};
  const Values weights = {2, 3};
  const std::array<Bags, 3> bags = {
      {{2, offsets, Pooling::kMean}, {.count = 2}, {.count = 2, .weights = weights}}};
  Values matrix(8);
  const auto at = [&](size_t column) {
    return BagRows<float>{std::span(matrix).subspan(column), 4};
  };
  const std::array out = {at(0), at(1), at(3)};

  Lookup lookup = Lookup::Start(node_, tables, features).value();
  ASSERT_THAT(lookup.Pool(bags, out), Succeeds());
  EXPECT_EQ(matrix, (Values{50.5, 5, 5, 20, 100, 5, 5, 300}));
  EXPECT_THAT(lookup.keys(0), testing::ElementsAre(3, 1, 2));

  const Values gradients = {2, 4};
  const std::array<BagRows<const float>, 2> both = {{{gradients, 1}, {gradients, 1}}};
  Values reduced(3);
  ASSERT_THAT(lookup.Reduce(0, both, reduced), Succeeds());
  EXPECT_EQ(reduced, (Values{1 + 4 + 12, 1, 4}));
  Values of_weights(2);
  ASSERT_THAT(lookup.ReduceToWeights(2, both[0], of_weights), Succeeds());
  EXPECT_EQ(of_weights, (Values{20, 400}));
  EXPECT_THAT(lookup.ReduceToWeights(1, {matrix, 2}, of_weights),
              FailsWith(Code::kFailedPrecondition, "weights"));

  EXPECT_THAT(lookup.Pool(bags, out), FailsWith(Code::kFailedPrecondition, "Pull"));
  lookup.Pull();
  ASSERT_THAT(tables[0].Set(Ids{2}, Values{-1}), Succeeds());
  lookup.Pull();
  ASSERT_THAT(lookup.Pool(bags, out), Succeeds());
  EXPECT_EQ(matrix[3], -2);
}

TEST_F(ManyTablesTest, ALookupRefusesWhatWouldReachPastItsMemory) {
  const std::array tables = {Open("t", {.dim = 2})};
  const Ids ids = {1, 2, 3};
  EXPECT_THAT(Lookup::Merge(node_, tables, std::array{Feature{1, ids}}),
              FailsWith(Code::kInvalidArgument, "no table 1"));
  Lookup lookup = Lookup::Start(node_, tables, std::array{Feature{0, ids}}).value();
  Values out(6);
  const auto pool = [&](const Bags& bags, size_t stride = 2) {
    return lookup.Pool({&bags, 1}, std::array{BagRows<float>{out, stride}});
  };
  using Offsets = std::vector<int64_t>;
  for (const Offsets& offsets : {Offsets{1, 2}, {0, 4}, {0, -1}, {0, 2, 1}, {0}, {0, 1, 2, 3}})
    EXPECT_THAT(pool({2, offsets}), FailsWith(Code::kInvalidArgument, "offsets"));
  EXPECT_THAT(pool({2}), FailsWith(Code::kInvalidArgument, "equally"));
  EXPECT_THAT(pool({SIZE_MAX}), FailsWith(Code::kInvalidArgument, "at most"));
  EXPECT_THAT(pool({.count = 3, .weights = out}), FailsWith(Code::kInvalidArgument, "weights"));
  for (const size_t stride : {size_t{3}, (SIZE_MAX / 2) + 1})
    EXPECT_THAT(pool({3}, stride), FailsWith(Code::kInvalidArgument, "stride"));
  ASSERT_THAT(pool({3}), Succeeds());
  const std::array gradient = {BagRows<const float>{out, 2}};
  EXPECT_THAT(lookup.Reduce(0, gradient, std::span(out).first(4)),
              FailsWith(Code::kInvalidArgument, "3 rows"));
  EXPECT_THAT(lookup.Reduce(1, gradient, out), FailsWith(Code::kInvalidArgument, "no table 1"));
}

TEST_F(ManyTablesTest, ALookupMayBeDroppedWhileItsRowsAreOnTheirWay) {
  const std::array tables = {Open("t", {.dim = 64, .init = Constant{1}})};
  Ids ids(50'000);
  std::iota(ids.begin(), ids.end(), 0);
  const std::array features = {Feature{0, ids}};
  ASSERT_THAT(Lookup::Start(node_, tables, features), Succeeds());
  Values sum(64);
  ASSERT_THAT(Lookup::Start(node_, tables, features)
                  ->Pool(std::array{Bags{1}}, std::array{BagRows<float>{sum, 64}}),
              Succeeds());
  EXPECT_THAT(sum, testing::Each(50'000));
}

}  // namespace
}  // namespace gradwire
