#include "settings/launchers.h"

#include "base/text.h"
#include "settings/placement.h"
#include "settings/support.h"
#include "settings/task_launcher.h"

namespace gradwire {
namespace {

using testing::HasSubstr;

// Such as "worker/1 of 2+1 at host:7000", with a star on the node that hosts the scheduler.
std::string Placed(const Environment& environment, const Overrides& overrides = {}) {
  const Settings settings = Resolved(environment, overrides);
  if (settings.scheduler.empty()) return "alone";
  std::string text;
  const auto nodes = NodesOfProcess(settings);
  for (const Config& node : *nodes) {
    text += StrCat(ToString(node.role), node.rank ? StrCat("/", *node.rank) : "",
                   node.hosts_scheduler ? "* " : " ");
  }
  return StrCat(text, "of ", settings.workers, "+", settings.servers, " at ", settings.scheduler);
}

Environment Plus(Environment base, Environment more) {
  more.merge(base);
  return more;
}

TEST(Launchers, MindSpore) {
  const Environment job = {{"MS_SCHED_HOST", "h"},
                           {"MS_SCHED_PORT", "8118"},
                           {"MS_WORKER_NUM", "2"},
                           {"MS_SERVER_NUM", "3"},
                           {"MS_ROLE", "MS_WORKER"}};
  EXPECT_EQ(Placed(Plus(job, {{"MS_ROLE", "MS_SCHED"}})), "scheduler of 2+3 at h:8118");
  EXPECT_EQ(Placed(Plus(job, {{"MS_ROLE", " ms_pserver"}})), "server of 2+3 at h:8118");
  EXPECT_EQ(Placed(Plus(job, {{"MS_NODE_ID", "1"}})), "worker/1 of 2+3 at h:8118");
  EXPECT_EQ(Placed(Plus(job, {{"MS_NODE_ID", "1"}}), {{"role", "server"}}),
            "server of 2+3 at h:8118");
  EXPECT_EQ(Placed(Plus(job, {{"MS_NODE_ID", "4"}})), "worker of 2+3 at h:8118");
  EXPECT_EQ(Placed(Plus(job, {{"MS_SERVER_NUM", ""}})), "worker of 2+0 at h:8118");
  EXPECT_THAT(Refusal(Plus(job, {{"MS_SERVER_NUM", ""}, {"MS_ROLE", "MS_SERVER"}})),
              HasSubstr("MS_SERVER_NUM"));
  EXPECT_EQ(Resolved(Plus(job, {{"GLOG_v", "2"}})).verbosity, 0);
  const Settings all = Resolved(Plus(job, {{"MS_NODE_ID", "left"},
                                           {"MS_WORKER_IP", "10.0.0.2"},
                                           {"MS_ENABLE_RECOVERY", "1"},
                                           {"MS_RECOVERY_PATH", "/r"},
                                           {"MS_TOPO_TIMEOUT", "60"},
                                           {"MS_NODE_TIMEOUT", "7"}}));
  EXPECT_EQ(all.node_id, "left");
  EXPECT_EQ(all.advertise_host, "10.0.0.2");
  EXPECT_EQ(all.recovery_path, "/r");
  EXPECT_EQ(all.start_timeout, std::chrono::minutes(1));
  EXPECT_EQ(all.heartbeat_timeout, std::chrono::seconds(7));
  EXPECT_THAT(Refusal(Plus(job, {{"MS_SCHED_PORT", "70000"}})), HasSubstr("MS_SCHED_PORT"));
  EXPECT_THAT(Refusal({{"MS_ROLE", "MS_WORKER"}}), HasSubstr("MS_SCHED_HOST is not set"));
}

TEST(Launchers, Dmlc) {
  const Environment job = {{"DMLC_PS_ROOT_URI", "fd00::1"},
                           {"DMLC_PS_ROOT_PORT", "9000"},
                           {"DMLC_NUM_WORKER", "2"},
                           {"DMLC_NUM_SERVER", "1"},
                           {"DMLC_WORKER_ID", "1"}};
  EXPECT_EQ(Placed(Plus(job, {{"DMLC_ROLE", "Worker"}})), "worker/1 of 2+1 at [fd00::1]:9000");
  EXPECT_EQ(Placed(Plus(job, {{"DMLC_ROLE", "server"}})), "server of 2+1 at [fd00::1]:9000");
  EXPECT_THAT(Refusal(Plus(job, {{"DMLC_ROLE", "joint"}})), HasSubstr("DMLC_ROLE"));
}

Environment TfTask(std::string_view cluster, std::string_view type, std::string_view index) {
  return {{"TF_CONFIG", StrCat(R"({"cluster": )", cluster, R"(, "task": {"type": ")", type,
                               R"(", "index": )", index, "}}")}};
}

TEST(Launchers, TensorFlow) {
  const auto* full = R"({"master": ["c:1"], "worker": ["a:2", "b:3"], "ps": ["p:4"]})";
  EXPECT_EQ(Placed(TfTask(full, "master", "0")), "worker/0* of 3+1 at c:1");
  EXPECT_EQ(Placed(TfTask(full, "Worker", R"(" 1")")), "worker/2 of 3+1 at c:1");
  EXPECT_EQ(Placed(TfTask(full, "ps", "0")), "server/0 of 3+1 at c:1");
  EXPECT_EQ(Placed(TfTask(full, "evaluator", "0")), "alone");
  const auto* sparse = R"({"worker": {"10": "b:3", "9": "a:2"}})";
  EXPECT_EQ(Placed(TfTask(sparse, "worker", "9")), "worker/0* of 2+0 at a:2");
  EXPECT_EQ(Placed(TfTask(sparse, "worker", "10")), "worker/1 of 2+0 at a:2");
  EXPECT_EQ(Placed({{"TF_CONFIG", "\xEF\xBB\xBF{}\r\n"}}), "alone");
  EXPECT_EQ(Placed({{"TF_CONFIG",
                     " \xEF\xBB\xBF// A job\r\n"
                     R"({"Cluster": {" WORKER": [" a:2 ", "b:3",], "PS": ["p:4"]}, # One server)"
                     "\r\n"
                     R"("task ": {"Type": "Worker ", "INDEX": "1.0"}} )"}}),
            "worker/1 of 2+1 at a:2");

  EXPECT_THAT(Refusal({{"TF_CONFIG", R"({"sparseCluster": {"worker": {"0": "a:2"}, "ps": ["p:4"]},
                                         "task": {"type": "worker", "index": 0}})"}}),
              HasSubstr("enableDynamicWorker"));
  EXPECT_THAT(Refusal(TfTask("{}", "worker", "1")), HasSubstr("one task of several"));
  EXPECT_EQ(Placed(TfTask("{}", "chief", "0")), "alone");
  EXPECT_THAT(Refusal(TfTask(full, "worker", "2")), HasSubstr("does not list"));
  EXPECT_THAT(Refusal(TfTask(full, "boss", "0")), HasSubstr("task.type takes"));
  EXPECT_THAT(Refusal(TfTask(full, "ps", "-1")), HasSubstr("task.index takes"));
  EXPECT_THAT(Refusal(TfTask(R"({"worker": ["a:70000"]})", "worker", "0")), HasSubstr("a port"));
  EXPECT_THAT(Refusal(TfTask(R"({"ps": ["a:1"]})", "ps", "0")), HasSubstr("no worker"));
  EXPECT_THAT(Refusal({{"TF_CONFIG", "{'cluster': 1}"}}), HasSubstr("TF_CONFIG: it is not JSON"));
}

Environment SlurmTask(int index) {
  return {{"SLURM_PROCID", StrCat(index)},
          {"SLURM_NTASKS", "4"},
          {"SLURM_JOB_ID", "31234"},
          {"SLURM_STEP_NODELIST", "node[007-015,001],host2"}};
}

TEST(Launchers, TheFirstTasksAreServersAndTaskZeroHostsTheScheduler) {
  EXPECT_EQ(Placed(SlurmTask(0)), "server/0* of 3+1 at node007:21234");
  EXPECT_EQ(Placed(SlurmTask(1), {{"servers", "2"}}), "server/1 of 2+2 at node007:21234");
  EXPECT_EQ(Placed(SlurmTask(2), {{"workers", "2"}}), "worker/0 of 2+2 at node007:21234");
  EXPECT_EQ(Placed(SlurmTask(0), {{"servers", "0"}}), "worker/0* of 4+0 at node007:21234");
  EXPECT_EQ(Placed(SlurmTask(0), {{"separate_servers", "no"}}),
            "worker/0* server/0 of 4+4 at node007:21234");
  EXPECT_EQ(Placed(SlurmTask(3), {{"worker_groups", "2"}, {"server_groups", "2"}}),
            "worker/1 of 2+2 at node007:21234");
  EXPECT_EQ(Resolved(SlurmTask(3)).rank, 2);
  EXPECT_THAT(Refusal(SlurmTask(0), {{"servers", "4"}}), HasSubstr("none is left for a worker"));
  EXPECT_THAT(Refusal(SlurmTask(0), {{"servers", "1"}, {"workers", "1"}}),
              HasSubstr("need 2 tasks"));
  EXPECT_THAT(Refusal(SlurmTask(4)), HasSubstr("SLURM_PROCID is 4"));
}

TEST(Launchers, ABatchScriptOrALoneTaskIsNoCluster) {
  EXPECT_EQ(Placed({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "4"}}), "alone");
  EXPECT_EQ(Placed(Plus(SlurmTask(0), {{"SLURM_NTASKS", "1"}})), "alone");
  EXPECT_EQ(Placed({{"RANK", "1"}}), "alone");
}

TEST(Launchers, NorIsAShellInAnAllocation) {
  EXPECT_EQ(Placed(Plus(SlurmTask(0), {{"SLURM_STEP_ID", "4294967290"}})), "alone");
  EXPECT_EQ(Placed(Plus(SlurmTask(0), {{"SLURM_STEP_NUM_TASKS", "1"}})), "alone");
}

TEST(Launchers, ATaskOfSeveralIsNeverAlone) {
  EXPECT_THAT(Refusal({{"JOB_COMPLETION_INDEX", "0"}}), HasSubstr("--workers"));
  for (const char* rank : {"PMIX_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"})
    EXPECT_THAT(Refusal({{rank, "1"}}), HasSubstr("one task of several"));
  EXPECT_FALSE(CheckMayRunAlone(Resolved({{"GRADWIRE_ROLE", "server"}})).ok());
  EXPECT_FALSE(CheckMayRunAlone(Resolved({{"GRADWIRE_RANK", "1"}})).ok());
}

TEST(Launchers, TheSchedulerIsOnTheFirstHostWhereverTaskZeroIs) {
  const auto on = [](int task, const char* host, const char* local) {
    return Placed(Plus(SlurmTask(task), {{"SLURMD_NODENAME", host}, {"SLURM_LOCALID", local}}));
  };
  EXPECT_EQ(on(0, "host2", "0"), "server/0 of 3+1 at node007:21234");
  EXPECT_EQ(on(1, "node007", "0"), "worker/0* of 3+1 at node007:21234");
  EXPECT_EQ(on(2, "node007", "1"), "worker/1 of 3+1 at node007:21234");
}

TEST(Launchers, EachLaunchOfMpiHasOnePortOfItsOwn) {
  const Environment local = {{"OMPI_COMM_WORLD_RANK", "0"},
                             {"OMPI_COMM_WORLD_SIZE", "2"},
                             {"PMIX_NAMESPACE", "prterun-a-77@1"},
                             {"SLURM_JOB_ID", "9"},
                             {"SLURM_JOB_NODELIST", "n[1-2]"}};
  const Settings first = Resolved(local);
  const Settings remote =
      Resolved(Plus(local, {{"OMPI_COMM_WORLD_RANK", "1"}, {"SLURM_STEP_ID", "1"}}));
  const Settings second = Resolved(Plus(local, {{"PMIX_NAMESPACE", "prterun-a-78@1"}}));
  EXPECT_EQ(remote.scheduler, first.scheduler);
  EXPECT_EQ(remote.launch, first.launch);
  EXPECT_NE(second.scheduler, first.scheduler);
  EXPECT_NE(second.launch, first.launch);
}

TEST(Launchers, MpiWinsOverSlurm) {
  const Environment mpi = {{"OMPI_COMM_WORLD_RANK", "2"}, {"OMPI_COMM_WORLD_SIZE", "3"}};
  EXPECT_EQ(Placed(Plus(SlurmTask(0), mpi), {{"scheduler", "h:1"}}), "worker/1 of 2+1 at h:1");
  EXPECT_EQ(Placed(Plus(mpi, {{"OMPI_COMM_WORLD_LOCAL_SIZE", "3"}})),
            "worker/1 of 2+1 at 127.0.0.1:7420");
  EXPECT_EQ(Placed(Plus(SlurmTask(0), {{"PMI_RANK", "1"}, {"PMI_SIZE", "2"}})),
            "worker/0 of 1+1 at node007:21234");
  EXPECT_THAT(Refusal(mpi), HasSubstr("--scheduler"));
}

TEST(Launchers, TorchrunKeepsItsOwnPort) {
  const Environment task = {{"RANK", "1"},
                            {"WORLD_SIZE", "2"},
                            {"MASTER_ADDR", "m"},
                            {"MASTER_PORT", "29500"},
                            {"TORCHELASTIC_RUN_ID", "run7"}};
  EXPECT_EQ(Placed(task), "worker/0 of 1+1 at m:19500");
  EXPECT_EQ(Placed(Plus(task, {{"MASTER_PORT", "12345"}})), "worker/0 of 1+1 at m:22345");
  EXPECT_EQ(Resolved(task).job, "run7");
}

TEST(Launchers, TorchrunsWorkersAreNumberedWithoutTheServers) {
  const Environment task = {{"RANK", "3"},        {"WORLD_SIZE", "6"},
                            {"LOCAL_RANK", "1"},  {"LOCAL_WORLD_SIZE", "2"},
                            {"MASTER_ADDR", "m"}, {"MASTER_PORT", "29500"}};
  const auto seen = [](const Environment& given, const Overrides& flags) {
    Environment own = WithoutServerRanks(given, Resolved(given, flags));
    return StrCat(own["RANK"], "/", own["WORLD_SIZE"], " ", own["LOCAL_RANK"], "/",
                  own["LOCAL_WORLD_SIZE"], " ", own["MASTER_PORT"]);
  };
  EXPECT_EQ(seen(task, {}), "2/5 1/2 29500");
  EXPECT_EQ(seen(task, {{"separate_servers", "no"}}), "3/6 1/2 29500");
  EXPECT_EQ(seen(Plus(task, {{"TORCHELASTIC_USE_AGENT_STORE", "True"}}), {{"servers", "3"}}),
            "0/3 0/1 29500");
  EXPECT_THAT(seen(task, {{"servers", "2"}}), HasSubstr("--colocate"));
}

TEST(Launchers, TheVariablesOfAKubernetesServiceAreNoSettings) {
  const Settings settings = Resolved({{"GRADWIRE_PORT", "tcp://10.0.0.1:7420"},
                                      {"GRADWIRE_HTTP_PORT", "tcp://10.0.0.2:80"},
                                      {"GRADWIRE_PORT_7420_TCP_PORT", "7420"},
                                      {"GRADWIRE_SERVICE_HOST", "10.0.0.1"}});
  EXPECT_THAT(ChangedSettings(settings), testing::IsEmpty());
  EXPECT_THAT(settings.notes, testing::IsEmpty());
}

TEST(Launchers, KubernetesIndexedJob) {
  const Environment pod = {{"JOB_COMPLETION_INDEX", "2"}, {"HOSTNAME", "train-2"}};
  EXPECT_EQ(Placed(pod, {{"workers", "2"}, {"servers", "2"}}),
            "worker/0 of 2+2 at train-0.train:7420");
  EXPECT_EQ(Placed(pod, {{"workers", "3"}, {"separate_servers", "0"}}),
            "worker/2 server/2 of 3+3 at train-0.train:7420");
  EXPECT_THAT(Refusal(pod, {{"scheduler", "h:1"}}), HasSubstr("--workers"));
}

TEST(Launchers, FirstHostOfASlurmList) {
  EXPECT_EQ(FirstHost("node[001,007-015],host2").value(), "node001");
  EXPECT_EQ(FirstHost("host2,node[1-3]").value(), "host2");
  EXPECT_EQ(FirstHost("r[2-3]n[08-99999999].ib").value(), "r2n08.ib");
  for (const char* bad : {"", ",a", "a[", "a[]", "a[x]", "a[1", "a]", "a[1x]"}) {
    EXPECT_FALSE(FirstHost(bad).ok()) << bad;
  }
}

}  // namespace
}  // namespace gradwire
