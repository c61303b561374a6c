// The rest of the C++ interface, in one process. Arguments: the stored checkpoint, and two free
// loopback addresses.
#include <cmath>
#include <future>

#include "expect.h"

namespace {

using std::chrono::minutes;

const gw::Buffer kWord = gw::Buffer::Copy("word");

void Echo(const gw::Request& request) { request.Reply(request.payload()); }

class Halve final : public gw::UpdateRule {
 public:
  size_t StateSize(size_t /*width*/) const override { return 0; }
  void Update(std::span<float> values, std::span<float> /*state*/, std::span<const float> gradient,
              float lr) const override {
    values[0] -= lr * gradient[0] / 2;
  }
};

void Prepare(gw::Node& node) {
  node.Handle("echo", Echo);
  node.Handle("refuse", [](gw::Request request) {
    request.Fail({gw::Code::kPermissionDenied, request.sender().ToString()});
  });
  if (node.role() != gw::Role::kServer) return;
  const auto make = [](const gw::CustomOptimizer&) -> gw::Result<std::unique_ptr<gw::UpdateRule>> {
    return std::make_unique<Halve>();
  };
  EXPECT(node.RegisterOptimizer("halve", make).ok());
}

void UseValues() {
  EXPECT(!gw::Version().empty());
  const gw::Status error(gw::Code::kDataLoss, "gone", gw::Outcome::kPartlyApplied);
  EXPECT(error.WithContext("file").ToString() == "data_loss: file: gone");
  EXPECT(static_cast<int>(error.code()) == 12 && ToString(error.outcome()) == "partly_applied");
  try {
    error.ThrowIfError();
    EXPECT(false);
  } catch (const gw::Error& thrown) {
    EXPECT(thrown.status().message() == "gone");
  }
  const gw::Buffer bytes = gw::Buffer::Allocate(8);
  EXPECT(bytes.unique() && bytes.as<float>().size() == 2 && bytes.bytes().data() == bytes.data());
  EXPECT(kWord.Slice(1, 2).text() == "or" && gw::Buffer().empty());
  EXPECT(*gw::NodeId::Parse("server/2") == gw::NodeId{.role = gw::Role::kServer, .rank = 2});

  const gw::Config config = *gw::Config::FromEnvironment({{"workers", "4"}, {"encrypt", "false"}});
  EXPECT(config.Validate().ok() && config.on_worker_loss == gw::WorkerLoss::kFail);
  EXPECT(gw::Topology::FromConfig(config)->num_processes() == 5);
  const auto topology = *gw::Topology::Create({.workers = {.groups = 2, .group_size = 2},
                                               .servers = {.group_size = 2, .per_process = 2},
                                               .separate_servers = true,
                                               .workspace = "work"});
  const gw::GroupMember member = {.role = gw::Role::kWorker, .group = 1, .index = 0};
  EXPECT(*topology.ProcessOf(member) == 2 && topology.NodeOf(member)->rank == 2);
  EXPECT(topology.MembersIn(2) == std::vector{member} && *topology.ServerGroupOf(1) == 0);
  EXPECT(topology.HasServers(4) && !topology.HasWorkers(4) && !topology.Endpoint(0).ok());
  EXPECT(topology.GroupsIn(2, gw::Role::kWorker) == std::vector{1});
  EXPECT(topology.checkpoint_folder() == "work/checkpoint");
  EXPECT(topology.visualization_folder() == "work/visualization");
}

void UseMessages(gw::LocalCluster& cluster) {
  gw::Node& node = cluster.worker(0);
  EXPECT(node.num_workers() == 2 && node.num_servers() == 2 && node.group() == 0);
  EXPECT(node.state() == gw::NodeState::kReady && ToString(node.cluster_state()) == "ready");
  EXPECT(node.Hosts(gw::Role::kServer).size() == 2 && node.config().workers == 2);

  bool called = false;
  const gw::RequestId id = node.SendMessageAsync(
      {{.target = cluster.scheduler().id(), .payload = kWord}, {.target = cluster.server(1).id()}},
      "echo", {.timeout = minutes(1), .callback = [&](const auto& all) { called = all.ok(); }});
  EXPECT(node.WaitFor(id, minutes(1)) && called && id.number() != 0);
  EXPECT(node.Wait(id)->at(0).text() == "word" && node.counters().requests_sent >= 2);
  EXPECT(node.Wait(node.BroadcastAsync(gw::Role::kServer, "echo", kWord))->size() == 2);
  EXPECT(cluster.server(0).RegisterRoute("actor").ok());
  EXPECT(*node.LookupRoute("actor") == cluster.server(0).address());
  EXPECT(node.SendMessageSync(gw::ActorId{"actor"}, "refuse", {}).status().code() ==
         gw::Code::kPermissionDenied);
  const gw::RequestId never = node.ReceiveAsync(cluster.worker(1).id());
  node.Cancel(never);
  EXPECT(node.Wait(never).status().code() == gw::Code::kCancelled);

  const auto heard = std::make_shared<std::promise<gw::Event>>();
  cluster.server(0).OnEvent([heard](const gw::Event& event) {
    if (event.kind == gw::EventKind::kUser) heard->set_value(event);
  });
  EXPECT(node.BroadcastEvent("epoch", kWord).ok());
  const gw::Event event = heard->get_future().get();
  EXPECT(event.node == node.id() && event.name == "epoch" && event.payload.text() == "word");
  EXPECT(gw::ChannelCache::Create(node).value()->ListWorkersInJob("server").size() == 2);
}

void UseOptimizers(gw::Node& node) {
  const std::vector<std::pair<gw::Optimizer, float>> first_steps = {
      {gw::Assign{}, 2},
      {gw::Sgd{.lr = 1, .momentum = 0.5, .dampening = 0, .weight_decay = 0, .nesterov = true}, -3},
      {gw::Adagrad{.lr_decay = 0, .weight_decay = 0, .initial_accumulator_value = 0}, -0.01},
      {gw::RowwiseAdagrad{.lr = 1, .initial_accumulator_value = 12, .eps = 1e-10}, -0.5},
      {gw::Adam{.betas = {0.9, 0.999}, .eps = 1e-8, .weight_decay = 0}, -0.001},
      {gw::AdamW{.lr = 1}, -1},
      {gw::Ftrl{.lr = 1, .beta = 1, .l1 = 0, .l2 = 1}, -0.5},
      {gw::CustomOptimizer{.name = "halve", .lr = 1, .parameters = {{"unused", 0}}}, -1}};
  for (const auto& [optimizer, expected] : first_steps) {
    const gw::SparseOptions options = {.optimizer = optimizer,
                                       .init = gw::Zeros{},
                                       .consistency = gw::BoundedStaleness{.steps = 1},
                                       .check_finite = true,
                                       .admit_after = 1,
                                       .evict_idle_steps = 10,
                                       .max_bytes = 1 << 20,
                                       .evict_at_cap = true};
    const auto table = *gw::SparseTable::Open(node, std::to_string(optimizer.index()), options);
    Floats row(1);
    EXPECT(node.Wait(table.PushPullAsync(Keys{1}, Floats{2}, row)).ok());
    EXPECT(std::abs(row[0] / expected - 1) < 1e-4);
  }
}

// The checkpoint has two partitions, and this job has more.
gw::Status Restore(gw::Node& node, const std::string& folder) {
  const gw::Restored restored = *node.Restore(folder);
  EXPECT(restored.step == 3 && node.steps() == 3);
  EXPECT(restored.state.text() == (node.rank() == 0 ? "cursor 10" : "cursor 20"));
  if (node.rank() == 0) {
    const gw::SparseOptions options = {
        .dim = 2, .optimizer = gw::Adam{.lr = 0.25}, .admit_after = 2, .evict_idle_steps = 100};
    Floats row(2);
    EXPECT(gw::SparseTable::Open(node, "users", options)->Pull(Keys{UINT64_MAX}, row).ok());
    EXPECT(std::abs(row[0] - 0.25) < 1e-6 && std::abs(row[1] + 0.25) < 1e-6);

    // With no gradient, only the saved momentum moves it.
    const gw::Sgd sgd = {.lr = 0.5, .momentum = 0.9};
    Floats bias(3);
    EXPECT(gw::DenseTable::Open(node, "bias", {.size = 3, .optimizer = sgd})
               ->PushPull(Floats(3), bias)
               .ok());
    EXPECT(std::abs(bias[1] + 1.9) < 1e-6);
  }
  return node.MergeGroups();
}

void UseChannels(const std::string& address) {
  gw::ChannelSpec spec;
  EXPECT(spec.AddHostPortsJob("ps", {address}).ok() && spec.jobs()[0].name == "ps");
  const auto server = *gw::TaskServer::Start(spec, "/job:ps/task:0", {{"echo", Echo}}, {});
  const auto cache = *gw::ChannelCache::Create(
      spec, {}, {.channels_per_target = 2, .factory = *gw::NewChannelFactory({})});
  const std::string name = gw::TaskName::Parse("/task:00/job:ps")->ToString();
  EXPECT(cache->ListWorkers() == std::vector{name} && *cache->TranslateTask(name) == address);
  const std::shared_ptr<gw::Channel> channel = *cache->FindWorkerChannel(name);
  EXPECT(channel->Wait(channel->SendMessageAsync("echo", kWord, {}))->at(0).text() == "word");
}

void UseContextAndAdmin(const std::string& address) {
  const gw::Config config = {
      .scheduler = address,
      .servers = 0,
      .hosts_scheduler = true,
      .log_sink = [](const gw::LogEvent& event) { EXPECT(!event.name.empty()); }};
  gw::ClusterContext& context = gw::ClusterContext::Instance();
  EXPECT(context.Initialize(config, Prepare).ok() && context.initialized());
  const auto admin = *gw::Admin::Connect(config);
  const gw::JobStatus status = *admin->GetStatus();
  EXPECT(status.state == gw::ClusterState::kReady && status.failure.empty());
  EXPECT(status.nodes.at(1).id == context.node()->id() && status.nodes.at(1).alive);
  EXPECT(admin->SetVerbosity(0).ok() && !admin->Drain({gw::Role::kServer, 0}).ok());
  EXPECT(context.Finalize(minutes(1)).ok());

  const std::unique_ptr<gw::Node> idle = *gw::Node::Create({.scheduler = address});
  EXPECT(idle->Finish().code() == gw::Code::kFailedPrecondition);
  idle->Stop();
  EXPECT(!idle->Start().ok());
}

}  // namespace

int main(int argc, char** argv) {
  EXPECT(argc == 4);
  gw::DumpRecentMessagesOnSigusr1();
  UseValues();
  const auto cluster = *gw::LocalCluster::Start({.workers = 2, .servers = 2}, Prepare);
  UseMessages(*cluster);
  EXPECT(cluster->ForEachWorker([&](gw::Node& node) { return Restore(node, argv[1]); }).ok());
  UseOptimizers(cluster->worker());
  EXPECT(cluster->Finish().ok());
  UseChannels(argv[2]);
  UseContextAndAdmin(argv[3]);
}
