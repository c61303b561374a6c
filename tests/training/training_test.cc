#include <atomic>
#include <filesystem>
#include <fstream>

#include "support/scalars.h"

namespace gradwire {
namespace {

using Model = std::vector<float>;

float Scalar(const DenseTable& table) {
  float value = -1;
  EXPECT_THAT(table.Pull({&value, 1}), Succeeds());
  return value;
}

Status AddTo(const DenseTable& table, float value) { return table.Push({&value, 1}); }

// Trains two synchronous tables up to `steps`, with gradients that depend on all that came before.
Model Train(Node& node, uint64_t steps, const std::function<void()>& each_step = [] {}) {
  const auto rows =
      SparseTable::Open(
          node, "rows",
          {.dim = 2, .optimizer = Adam{.lr = 0.1}, .init = Normal{}, .consistency = Sync{}})
          .value();
  const auto bias =
      DenseTable::Open(
          node, "bias",
          {.size = 2500, .optimizer = Adagrad{}, .init = Uniform{}, .consistency = Sync{}})
          .value();
  const std::vector<uint64_t> keys = FirstKeys(200);
  Model model(400 + 2500);
  const auto sparse = std::span(model).first(400);
  const auto dense = std::span(model).last(2500);
  while (true) {
    EXPECT_THAT(rows.Pull(keys, sparse), Succeeds());
    EXPECT_THAT(bias.Pull(dense), Succeeds());
    if (node.steps() >= steps || testing::Test::HasFailure()) return model;
    for (float& value : model)
      value = value * 0.37F + static_cast<float>(node.rank() * 1000 + node.steps()) / 7;
    if (node.steps() == 3 && node.rank() == 0) {
      EXPECT_THAT(rows.SetLearningRate(0.01), Succeeds());
    }
    const size_t count = 50 + 50 * node.rank();
    EXPECT_THAT(rows.Push(std::span(keys).first(count), sparse.first(2 * count)), Succeeds());
    EXPECT_THAT(bias.Push(dense), Succeeds());
    EXPECT_THAT(node.Step(Buffer::Copy(StrCat(node.rank(), "@", node.steps() + 1))), Succeeds());
    each_step();
  }
}

// What worker 0 returns.
Model OnLocalCluster(const Config& config, const std::function<Model(Node&)>& work) {
  Model model;
  const auto cluster = LocalCluster::Start(config).value();
  EXPECT_THAT(cluster->ForEachWorker([&](Node& node) {
    Model own = work(node);
    if (node.rank() == 0) model = std::move(own);
    return Status();
  }),
              Succeeds());
  EXPECT_THAT(cluster->Finish(), Succeeds());
  return model;
}

Model Undisturbed(uint64_t steps) {
  return OnLocalCluster({.workers = 3}, [steps](Node& node) { return Train(node, steps); });
}

TEST(ConsistencyTest, SynchronousTrainingIsTheSameOnAnyServers) {
  const auto train = [](Node& node) { return Train(node, 8); };
  const Model expected = Undisturbed(8);
  EXPECT_FALSE(expected == Undisturbed(7));
  EXPECT_TRUE(OnLocalCluster({.workers = 3, .servers = 5, .replicas = 2, .lanes = 2}, train) ==
              expected);
  EXPECT_TRUE(OnLocalCluster({.workers = 3, .servers = 2, .partitions = 7}, train) == expected);
}

TEST(ConsistencyTest, AWorkerThatFinishesLeavesTheQuorum) {
  const auto cluster = LocalCluster::Start({.workers = 2, .servers = 3}).value();
  std::jthread rest([&] {
    for (int rank = 0; rank < 3; ++rank)
      std::ignore = cluster->server(rank).Finish(Duration::zero());
  });
  EXPECT_THAT(cluster->ForEachWorker([](Node& node) {
    const auto mean =
        DenseTable::Open(node, "mean", {.size = 1, .consistency = Sync{true}}).value();
    const auto sum = DenseTable::Open(node, "sum", {.size = 1, .consistency = Sync{}}).value();
    const float gradient = node.rank() == 0 ? 2 : 4;
    EXPECT_THAT(AddTo(mean, gradient), Succeeds());
    EXPECT_EQ(Scalar(mean), 0);
    // Finish ends the step that this leaves open.
    if (node.rank() == 0)
      return AddTo(sum, gradient).ok() ? node.Finish() : Status(Code::kInternal, "push");
    float total = 0;
    EXPECT_THAT(sum.PushPull({&gradient, 1}, {&total, 1}), Succeeds());
    EXPECT_EQ(total, 6);
    EXPECT_EQ(Scalar(mean), 3);
    EXPECT_THAT(mean.PushPull({&gradient, 1}, {&total, 1}), Succeeds());
    EXPECT_EQ(total, 7);
    EXPECT_EQ(node.steps(), 2);
    return node.Finish();
  }),
              Succeeds());
}

TEST(ConsistencyTest, TheStalenessBoundHoldsAndIsUsed) {
  TcpJob job({.workers = 2, .servers = 2, .heartbeat_timeout = std::chrono::seconds(2)});
  const DenseOptions options{.size = 1, .consistency = BoundedStaleness{2}};
  Node& fast = job.Start().worker(0);
  Node& slow = job.worker(1);
  const auto at_fast = DenseTable::Open(fast, "t", options).value();
  const auto at_slow = DenseTable::Open(slow, "t", options).value();
  for (int step = 0; step <= 2; ++step) {
    EXPECT_EQ(Scalar(at_fast), 0);
    EXPECT_THAT(fast.Step(), Succeeds());
  }
  for (int step = 3; step < 8; ++step) {
    float seen = -1;
    Status held;
    do {
      held = fast.Wait(at_fast.PullAsync({&seen, 1}, {.timeout = std::chrono::milliseconds(500)}))
                 .status();
    } while (step == 3 && !held.ok() && held.message().find("worker/1") == std::string::npos);
    EXPECT_EQ(held.code(), Code::kDeadlineExceeded);
    const RequestId pull = at_fast.PullAsync({&seen, 1});
    EXPECT_THAT(AddTo(at_slow, 1), Succeeds());
    EXPECT_THAT(slow.Step(), Succeeds());
    EXPECT_THAT(fast.Wait(pull), Succeeds());
    EXPECT_EQ(seen, step - 2);
    EXPECT_THAT(fast.Step(), Succeeds());
  }
}

TEST(ConsistencyTest, EveryGroupOfEachSchemeEndsWithTheExactTotal) {
  const std::vector<Config> schemes = {
      {.workers = 3, .servers = 2},
      {.workers = 3, .servers = 3},
      {.workers = 4, .servers = 2, .worker_groups = 2},
      {.workers = 3, .servers = 3, .worker_groups = 3, .server_groups = 3, .sync_freq = 4},
      {.workers = 4, .servers = 4, .replicas = 2, .worker_groups = 2, .server_groups = 2}};
  for (const Config& scheme : schemes) {
    OnLocalCluster(scheme, [&](Node& node) {
      const auto shared = SparseTable::Open(node, "shared", {.consistency = Sync{}}).value();
      const auto loose = DenseTable::Open(node, "loose", {.size = 3000}).value();
      // Only worker 0 touches the last key.
      const std::vector<uint64_t> keys = FirstKeys(node.rank() == 0 ? 41 : 40);
      for (int step = 0; step < 30; ++step) {
        EXPECT_THAT(shared.Push(keys, Model(keys.size(), 1)), Succeeds());
        EXPECT_THAT(loose.Push(Model(3000, 1)), Succeeds());
        EXPECT_THAT(node.Step(), Succeeds());
      }
      EXPECT_THAT(node.MergeGroups(), Succeeds());
      Model rows(41);
      Model dense(3000);
      EXPECT_THAT(shared.Pull(FirstKeys(41), rows), Succeeds());
      EXPECT_THAT(loose.Pull(dense), Succeeds());
      EXPECT_EQ(rows.back(), 30);
      rows.pop_back();
      EXPECT_THAT(rows, testing::Each(30 * scheme.workers));
      EXPECT_THAT(dense, testing::Each(30 * scheme.workers));
      return rows;
    });
  }
}

class SaveTest : public testing::Test {
 protected:
  void SaveAt(uint64_t steps) {
    OnLocalCluster({.workers = 3, .servers = 2}, [&](Node& node) {
      Model model = Train(node, steps);
      EXPECT_THAT(node.Save(folder_.path()), Succeeds());
      return model;
    });
  }
  // Goes on from the newest checkpoint, on another layout.
  Model Resume(uint64_t steps) {
    return OnLocalCluster(
        {.workers = 3, .servers = 3, .partitions = 5, .replicas = 2}, [&](Node& node) {
          const Restored restored = node.Restore(folder_.path()).value();
          EXPECT_EQ(restored.state.text(), StrCat(node.rank(), "@", restored.step));
          EXPECT_EQ(node.steps(), restored.step);
          return Train(node, steps);
        });
  }

  ScratchFolder folder_;
};

TEST_F(SaveTest, ARestoredJobGoesOnToTheSameBits) {
  SaveAt(5);
  EXPECT_TRUE(Resume(9) == Undisturbed(9));
}

TEST_F(SaveTest, TrainingGoesOnWhileASaveIsWritten) {
  OnLocalCluster({.workers = 3}, [&](Node& node) {
    Train(node, 4);
    const RequestId save = node.SaveAsync(folder_.path());
    Model model = Train(node, 8);
    EXPECT_THAT(node.Wait(save), Succeeds());
    EXPECT_EQ(node.Restore(folder_.path())->step, 4);
    return model;
  });
  EXPECT_TRUE(Resume(4) == Undisturbed(4));
}

TEST_F(SaveTest, FinishWaitsForASaveThatNobodyElseDoes) {
  OnLocalCluster({.workers = 3}, [&](Node& node) {
    Model model = Train(node, 3);
    node.SaveAsync(folder_.path());
    return model;
  });
  EXPECT_TRUE(Resume(3) == Undisturbed(3));
}

TEST_F(SaveTest, AJobThatLosesAWorkerSavesOneExactStep) {
  {
    TcpJob job({.workers = 3, .servers = 2, .checkpoint_dir = folder_.path()});
    job.Start().ForEach(Role::kWorker, [](Node& node) { Train(node, 6); });
    EXPECT_THAT(job.worker(0).Step(), Succeeds());
    job.Kill(Worker(2));
    EXPECT_THAT(job[kScheduler].Finish(),
                FailsWith(Code::kAborted, "the model was saved to " + folder_.path()));
  }
  EXPECT_TRUE(Resume(8) == Undisturbed(8));
}

TEST_F(SaveTest, AJobThatFailsBeforeItTrainsDoesNotBuryTheLastCheckpoint) {
  SaveAt(2);
  {
    TcpJob job({.checkpoint_dir = folder_.path()});
    Train(job.Start().worker(), 0);
    job.worker().Abort("no data");
    EXPECT_THAT(job[kScheduler].Finish(), FailsWith(Code::kAborted, "no data"));
  }
  EXPECT_TRUE(Resume(2) == Undisturbed(2));
}

TEST_F(SaveTest, NorDoesOneThatFailsInsideItsFirstSynchronousStep) {
  SaveAt(2);
  {
    TcpJob job({.checkpoint_dir = folder_.path()});
    const auto table =
        DenseTable::Open(job.Start().worker(), "t", {.size = 1, .consistency = Sync{}}).value();
    EXPECT_THAT(AddTo(table, 1), Succeeds());
    job.worker().Abort("no data");
    EXPECT_THAT(job[kScheduler].Finish(), FailsWith(Code::kAborted, "no data"));
  }
  EXPECT_TRUE(Resume(2) == Undisturbed(2));
}

TEST_F(SaveTest, ARestoreThatCannotWorkChangesNothing) {
  const auto cluster = LocalCluster::Start().value();
  Node& node = cluster->worker();
  EXPECT_THAT(node.Restore(folder_.path()), FailsWith(Code::kNotFound, folder_.path()));
  const Model before = Train(node, 1);
  SaveAt(2);
  std::filesystem::path last;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder_.path())) {
    if (entry.path().extension() == ".safetensors") last = std::max(last, entry.path());
  }
  std::fstream(last, std::ios::in | std::ios::out).seekp(-1, std::ios::end).put('\x55');
  EXPECT_THAT(node.Restore(folder_.path()), FailsWith(Code::kDataLoss, last.filename().string()));
  EXPECT_TRUE(Train(node, 1) == before);

  SaveAt(2);
  const auto other = LocalCluster::Start().value();
  EXPECT_THAT(SparseTable::Open(other->worker(), "rows", {.dim = 3}), Succeeds());
  EXPECT_THAT(other->worker().Restore(folder_.path()), FailsWith(Code::kFailedPrecondition, "dim"));
  EXPECT_THAT(node.Save(last.string() + "/inside"), FailsWith(Code::kIoError, "cannot save"));
}

// `disturb` runs while the workers train, and they stop only after it has.
void ExpectSameModel(TcpJob& job, const std::function<void()>& disturb) {
  std::vector<Node*> workers;
  workers.reserve(3);
  for (int rank = 0; rank < 3; ++rank) workers.push_back(&job.worker(rank));
  std::atomic<uint64_t> last_step = UINT64_MAX;
  std::vector<std::future<Model>> models;
  models.reserve(3);
  for (Node* node : workers) {
    models.push_back(std::async(std::launch::async, [&, node] {
      while (node->steps() + 1 < last_step && !testing::Test::HasFailure())
        Train(*node, node->steps() + 1);
      return Train(*node, last_step);
    }));
  }
  Until([&] { return workers[0]->steps() > 1; });
  disturb();
  last_step = workers[0]->steps() + 50;
  const Model expected = Undisturbed(last_step);
  for (auto& model : models) EXPECT_TRUE(model.get() == expected);
  job.Finish();
}

TEST(FailoverTest, ServersDieJoinAndLeave) {
  TcpJob job({.workers = 3, .servers = 3, .partitions = 12, .replicas = 2});
  ExpectSameModel(job.Start(), [&] {
    job.Kill(Server(0));
    job.AwaitLog({"event=scaling_done"});
    job.Kill(Server(1));
    EXPECT_THAT(job.Launch(Server(3)).get(), Succeeds());
    const auto admin = Admin::Connect(job.config).value();
    EXPECT_THAT(admin->Drain(Server(2)), Succeeds());
    EXPECT_THAT(admin->Drain(Server(3)), FailsWith(Code::kFailedPrecondition, "no other server"));
    const JobStatus status = admin->GetStatus().value();
    EXPECT_EQ(status.nodes[3].state, "left");
    EXPECT_EQ(status.nodes[4].primaries, 12);
  });
}

TEST(FailoverTest, TheSchedulerRestartsWithWhatItKnew) {
  const ScratchFolder folder;
  TcpJob job({.workers = 3, .servers = 2, .recovery_path = folder.path()});
  ExpectSameModel(job.Start(), [&] {
    Node& node = job[Server(0)];
    EXPECT_THAT(node.PutMetadata("k", Buffer::Copy("v")), Succeeds());
    EXPECT_THAT(node.RegisterRoute("a"), Succeeds());
    job.Kill(kScheduler);
    Until([&] { return node.cluster_state() == ClusterState::kSchedulerRecovery; });
    EXPECT_THAT(job.Launch(kScheduler).get(), Succeeds());
    EXPECT_EQ(node.GetMetadata("k")->text(), "v");
    EXPECT_EQ(*job[Server(1)].LookupRoute("a"), node.address());
  });
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST(FailoverTest, AnOrphanGivesUp) {
  const ScratchFolder folder;
  TcpJob job({.heartbeat_timeout = std::chrono::seconds(1),
              .lost_timeout = std::chrono::seconds(1),
              .recovery_path = folder.path()});
  job.Start().Kill(kScheduler);
  EXPECT_THAT(job[Server(0)].Finish(), FailsWith(Code::kAborted, "has not answered"));
}

TEST(FailoverTest, ARestartedWorkerLearnsItsStepAndItsUnsealedWorkIsDropped) {
  TcpJob job({.workers = 3, .servers = 2, .on_worker_loss = WorkerLoss::kWait});
  job.Start().ForEach(Role::kWorker, [](Node& node) { Train(node, 5); });
  const DenseOptions options{
      .size = 2500, .optimizer = Adagrad{}, .init = Uniform{}, .consistency = Sync{}};
  EXPECT_THAT(DenseTable::Open(job.worker(1), "bias", options)->Push(Model(2500, 99)), Succeeds());
  EXPECT_THAT(job.Launch(Worker(1)).get(), Succeeds());
  EXPECT_EQ(job.worker(1).steps(), 5);
  const Model expected = Undisturbed(8);
  job.ForEach(Role::kWorker, [&](Node& node) { EXPECT_TRUE(Train(node, 8) == expected); });
}

TEST(FailoverTest, WorkersJoinLeaveAndAreDroppedAtAStep) {
  TcpJob job({.workers = 2, .on_worker_loss = WorkerLoss::kDrop});
  const auto step = [](Node& node, float expected) {
    const float one = 1;
    float total = 0;
    EXPECT_THAT(DenseTable::Open(node, "t", {.size = 1, .consistency = Sync{}})
                    ->PushPull({&one, 1}, {&total, 1}),
                Succeeds());
    EXPECT_EQ(total, expected);
  };
  job.Start().ForEach(Role::kWorker, [&](Node& node) { step(node, 2); });
  Config joiner = job.ConfigOf(Worker(2));
  EXPECT_THAT(job.Launch(Worker(2), joiner).get(), Succeeds());
  EXPECT_EQ(job.worker(2).steps(), 1);
  job.ForEach(Role::kWorker, [&](Node& node) { step(node, 5); });
  EXPECT_THAT(job.worker(0).Leave(), Succeeds());
  job.Kill(Worker(0));
  job.Kill(Worker(1));
  step(job.worker(2), 6);
  job.Finish();
}

TEST(ConsistencyTest, AWorkerThatForgetsToStepIsWarnedAndLosesNothing) {
  TcpJob job;
  Node& node = job.Start().worker();
  const auto push = [](const DenseTable& table, int times) {
    for (int i = 0; i < times; ++i) EXPECT_THAT(AddTo(table, 1), Succeeds());
  };
  const auto stepped =
      DenseTable::Open(node, "stepped", {.size = 1, .consistency = Sync{}}).value();
  const auto staged = DenseTable::Open(node, "staged", {.size = 1, .consistency = Sync{}}).value();
  push(DenseTable::Open(node, "async", {.size = 1}).value(), 256);
  push(stepped, 255);
  EXPECT_THAT(node.Step(), Succeeds());
  push(stepped, 255);
  push(staged, 512);
  EXPECT_THAT(job.AwaitLog({"step_overdue"}), testing::HasSubstr("table=staged calls=256 "));
  EXPECT_THAT(job.AwaitLog({"step_overdue"}), testing::HasSubstr("table=staged calls=512 "));
  EXPECT_THAT(node.Step(), Succeeds());
  EXPECT_EQ(Scalar(staged), 512);
  job.Finish();
}

TEST(FailoverTest, ALostPartitionFailsTheJobAndNamesTheLastCheckpoint) {
  const ScratchFolder folder;
  TcpJob job({.servers = 2});
  Node& node = job.Start().worker();
  const auto table = SparseTable::Open(node, "t", {}).value();
  EXPECT_THAT(node.Save(folder.path()), Succeeds());
  job.Kill(Server(1));
  Model rows(100);
  const Status pulled = table.Pull(FirstKeys(100), rows);
  EXPECT_THAT(pulled, FailsWith(Code::kDataLoss, "partitions 1,3,5"));
  EXPECT_THAT(pulled, FailsWith(Code::kDataLoss, "the last checkpoint is " + folder.path()));
}

}  // namespace
}  // namespace gradwire
