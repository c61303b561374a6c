// Tuning, editing, measuring and dropping tables, and the named parts of a worker's state.
#include <cmath>
#include <limits>

#include "base/limits.h"
#include "support/scalars.h"

namespace gradwire {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using Vector = std::vector<float>;

constexpr float kKeep = std::numeric_limits<float>::quiet_NaN();

Vector ValuesIn(const DenseTable& table) {
  Vector values(table.size());
  EXPECT_THAT(table.Pull(values), Succeeds());
  return values;
}

std::map<std::string, std::string> TextsOf(const StateParts& parts) {
  std::map<std::string, std::string> texts;
  for (const auto& [name, bytes] : parts) texts[name] = bytes.text();
  return texts;
}

TEST(TuneTest, AMomentumThatComesLaterIsSavedWithItsVelocities) {
  const ScratchFolder folder;
  const SparseOptions options{.optimizer = Sgd{.lr = 1}, .consistency = Sync{}};
  const auto step = [](Node& node, const SparseTable& table) {
    EXPECT_THAT(PushTo(table, 4), Succeeds());
    EXPECT_THAT(node.Step(), Succeeds());
    return ValueAt(table);
  };
  // The first save comes before the step that makes room for the velocities.
  for (const int steps_before_save : {0, 1}) {
    RunJob({.servers = 2, .replicas = 2}, [&](Node& node) {
      const auto table = SparseTable::Open(node, "t", options).value();
      step(node, table);
      EXPECT_THAT(node.Wait(table.TuneAsync({Sgd{.lr = 1, .momentum = 0.5}})), Succeeds());
      for (int i = 0; i < steps_before_save; ++i) step(node, table);
      EXPECT_THAT(node.Save(folder.path()), Succeeds());
    });
    RunJob({.partitions = 3}, [&](Node& node) {
      const auto table = SparseTable::Open(node, "t", options).value();
      EXPECT_THAT(node.Restore(folder.path()), Succeeds());
      EXPECT_EQ(std::get<Sgd>(table.CurrentTuning()->optimizer).momentum, 0.5);
      for (int i = steps_before_save; i < 1; ++i) step(node, table);
      EXPECT_EQ(step(node, table), -14);
    });
  }
}

TEST(EditTest, TheLowestRankWinsAndTheGradientsFollow) {
  RunJob({.workers = 2, .servers = 2}, [](Node& node) {
    const auto table = DenseTable::Open(node, "t", {.size = 3, .consistency = Sync{}}).value();
    const Vector edit = node.rank() == 0 ? Vector{10, kKeep, kKeep} : Vector{20, 30, kKeep};
    EXPECT_THAT(table.Push(Vector{1, 1, 1}), Succeeds());
    EXPECT_THAT(node.Wait(table.EditAsync(edit)), Succeeds());
    EXPECT_THAT(ValuesIn(table), ElementsAre(0, 0, 0));
    EXPECT_THAT(node.Step(), Succeeds());
    EXPECT_THAT(ValuesIn(table), ElementsAre(12, 32, 2));
  });
}

TEST(NormTest, EachCallMeasuresTheAverageOfItsOwnOffersAndAppliesNothing) {
  RunJob({.workers = 2, .servers = 3}, [](Node& node) {
    const auto rows = SparseTable::Open(node, "rows", {.consistency = Sync{true}}).value();
    const auto sum = DenseTable::Open(node, "sum", {.size = 1, .consistency = Sync{}}).value();
    const Vector gradients = node.rank() == 0 ? Vector{8, 1} : Vector{-2, 7};
    const Vector six = {6};
    EXPECT_THAT(node.Wait(rows.OfferAsync(FirstKeys(2), gradients)), Succeeds());
    EXPECT_THAT(node.Wait(sum.OfferAsync(six)), Succeeds());
    EXPECT_EQ(node.GradientNorm().value(), 13);
    EXPECT_THAT(node.Wait(rows.OfferAsync(FirstKeys(2), gradients)), Succeeds());
    EXPECT_EQ(node.GradientNorm(1, /*extra=*/10).value(), 27);
    EXPECT_TRUE(std::isnan(node.GradientNorm(HUGE_VAL, node.rank() == 0 ? 1 : kKeep).value()));
    EXPECT_THAT(node.GradientNorm(0), FailsWith(Code::kInvalidArgument, "order"));
    EXPECT_THAT(node.Step(), Succeeds());
    EXPECT_EQ(ValueAt(rows), 0);
  });
}

TEST(NormTest, ARestartedWorkerGetsTheNormThatTheOthersGot) {
  TcpJob job({.workers = 2, .on_worker_loss = WorkerLoss::kWait});
  const auto measure = [](Node& node) {
    const Vector gradient = {node.rank() == 0 ? 1.0F : 2.0F};
    EXPECT_THAT(node.Wait(OpenTotal(node).OfferAsync(FirstKeys(1), gradient)), Succeeds());
    EXPECT_EQ(node.GradientNorm().value(), 3);
  };
  job.Start().ForEach(Role::kWorker, measure);
  EXPECT_THAT(job.worker(0).Step(), Succeeds());
  EXPECT_THAT(job.Launch(Worker(1)).get(), Succeeds());
  measure(job.worker(1));
  job.Finish();
}

TEST(DropTest, TheNameBeginsAnewAndOldHandlesFail) {
  const ScratchFolder folder;
  RunJob({.servers = 2, .replicas = 2}, [&](Node& node) {
    EXPECT_THAT(node.DropTable("total"), FailsWith(Code::kNotFound, "no table"));
    const SparseTable old = OpenTotal(node);
    CountTo(node, 1);
    EXPECT_THAT(node.Save(folder.path()), Succeeds());
    EXPECT_THAT(PushTo(old, 5), Succeeds());
    EXPECT_THAT(node.DropTable("total"), Succeeds());
    EXPECT_THAT(node.Tables().value(), ElementsAre());

    const auto dense = DenseTable::Open(node, "total", {.size = 2}).value();
    EXPECT_THAT(PushTo(old, 1), FailsWith(Code::kNotFound, "dropped"));
    EXPECT_THAT(node.Step(), Succeeds());
    EXPECT_THAT(ValuesIn(DenseTable::Find(node, "total").value()), ElementsAre(0, 0));
    EXPECT_THAT(node.Tables().value(), ElementsAre(FieldsAre("total", true, 2, false, false)));

    EXPECT_THAT(node.DropTable("total"), Succeeds());
    EXPECT_THAT(node.Restore(folder.path()), Succeeds());
    EXPECT_THAT(node.Tables().value(), ElementsAre(FieldsAre("total", false, 1, true, false)));
    EXPECT_EQ(ValueAt(OpenTotal(node)), 1);
  });
}

TEST(DropTest, ALateOrRepeatedCallLeavesTheNextTableAlone) {
  TcpJob job({.workers = 2, .on_worker_loss = WorkerLoss::kWait});
  const auto open = [](Node& node) { return SparseTable::Open(node, "t", {}).value(); };
  job.Start().ForEach(Role::kWorker, open);
  EXPECT_THAT(job.worker(0).DropTable("t"), Succeeds());
  const SparseTable next = open(job.worker(0));
  EXPECT_THAT(PushTo(next, 7), Succeeds());
  EXPECT_THAT(job.worker(1).DropTable("t"), Succeeds());

  EXPECT_THAT(job.Launch(Worker(1)).get(), Succeeds());
  open(job.worker(1));
  EXPECT_THAT(job.worker(1).DropTable("t"), Succeeds());
  EXPECT_EQ(ValueAt(open(job.worker(1))), 7);

  EXPECT_THAT(job.worker(1).Step(), Succeeds());
  EXPECT_THAT(job.worker(1).DropTable("t"), Succeeds());
  EXPECT_EQ(ValueAt(open(job.worker(0))), 0);
  job.Finish();
}

TEST(DropTest, SeveralServerGroupsRefuseIt) {
  RunJob({.workers = 2, .servers = 2, .worker_groups = 2, .server_groups = 2}, [](Node& node) {
    EXPECT_THAT(node.DropTable(OpenTotal(node).name()),
                FailsWith(Code::kFailedPrecondition, "single server group"));
  });
}

TEST(MoveTest, APartitionTakesAllOfThisToAnotherServer) {
  const ScratchFolder folder;
  TcpJob job({.servers = 2, .partitions = 4});
  Node& node = job.Start().worker();
  const DenseOptions options{.size = 1, .optimizer = Sgd{.lr = 1}, .consistency = Sync{}};
  const auto dropped = DenseTable::Open(node, "t", options).value();
  EXPECT_THAT(node.DropTable("t"), Succeeds());
  const auto table = DenseTable::Open(node, "t", options).value();
  const Vector four = {4};
  for (const char* text : {"first", "second"}) {
    EXPECT_THAT(node.SetStateParts({{text, Buffer::Copy(text)}}, StateFrom::kEndOfStep),
                Succeeds());
    EXPECT_THAT(node.Wait(table.TuneAsync({Sgd{.lr = 1, .momentum = 0.5}})), Succeeds());
    EXPECT_THAT(node.Wait(table.EditAsync(four)), Succeeds());
    EXPECT_THAT(node.Wait(table.OfferAsync(four)), Succeeds());
    EXPECT_THAT(table.Push(four), Succeeds());
    if (node.steps() == 1) {
      EXPECT_THAT(job[Server(0)].Leave(), Succeeds());
      job.Kill(Server(0));
    }
    EXPECT_EQ(node.GradientNorm().value(), 4);
    EXPECT_THAT(node.Step(), Succeeds());
  }
  EXPECT_THAT(ValuesIn(table), ElementsAre(-2));
  EXPECT_THAT(dropped.Push(four), FailsWith(Code::kNotFound, "dropped"));
  EXPECT_THAT(node.Save(folder.path()), Succeeds());
  EXPECT_EQ(node.Restore(folder.path())->parts.size(), 2);
  job.Finish();
}

TEST(ChecksumTest, ItDependsOnTheRowsAlone) {
  std::vector<uint64_t> sums;
  for (const auto& [partitions, last] : {std::pair(1, 1.0F), {7, 1.0F}, {7, 2.0F}}) {
    RunJob({.partitions = partitions}, [&sums, value = last](Node& node) {
      const auto table = SparseTable::Open(node, "t", {}).value();
      EXPECT_THAT(table.Set(FirstKeys(99), Vector(99, 1)), Succeeds());
      EXPECT_THAT(PushTo(table, value, 99), Succeeds());
      sums.push_back(table.Checksum().value());
    });
  }
  EXPECT_EQ(sums[0], sums[1]);
  EXPECT_NE(sums[1], sums[2]);
}

TEST(StatePartsTest, ASaveHasThoseOfItsStepAndANewWorkerBorrowsThem) {
  const ScratchFolder folder;
  const std::string large(5 * limits::kMiB, 'x');
  RunJob({.workers = 2, .servers = 2, .replicas = 2}, [&](Node& node) {
    const StateParts first = {{"own", Buffer::Copy(StrCat(node.rank()))},
                              {"large", Buffer::Copy(large)},
                              {"gone", Buffer::Copy("soon")}};
    EXPECT_THAT(node.SetStateParts(first, StateFrom::kEndOfStep), Succeeds());
    CountTo(node, 2);
    EXPECT_THAT(node.SetStateParts({{"gone", {}}}, StateFrom::kNow), Succeeds());
    EXPECT_THAT(node.SetStateParts({{"late", Buffer::Copy("x")}}, StateFrom::kEndOfStep),
                Succeeds());
    EXPECT_THAT(node.SetStateParts({{"\n", {}}}, StateFrom::kNow),
                FailsWith(Code::kInvalidArgument, "printable"));
    EXPECT_THAT(node.Save(folder.path()), Succeeds());
  });
  RunJob({.workers = 3}, [&](Node& node) {
    const Restored restored = node.Restore(folder.path()).value();
    EXPECT_EQ(restored.state.text(), node.rank() < 2 ? "2" : "");
    const std::map<std::string, std::string> expected = {{"own", StrCat(node.rank() % 2)},
                                                         {"large", large}};
    EXPECT_TRUE(TextsOf(restored.parts) == expected);
  });
}

TEST(StatePartsTest, TooMuchIsRefused) {
  RunJob({}, [](Node& node) {
    const Buffer part = Buffer::Allocate(limits::kMiB);
    StateParts parts;
    for (size_t i = 0; i < limits::kStatePartBytes / limits::kMiB; ++i) parts[StrCat(i)] = part;
    EXPECT_THAT(node.SetStateParts(parts, StateFrom::kNow),
                FailsWith(Code::kInvalidArgument, "256 MiB"));
  });
}

}  // namespace
}  // namespace gradwire
