#include <array>
#include <limits>

#include "base/limits.h"
#include "settings/setting.h"

namespace gradwire {
namespace {

constexpr int kMostNodes = limits::kNodesPerRole;
constexpr int kAnyCount = std::numeric_limits<int>::max();

constexpr auto kIdentitySettings = std::to_array<Setting>({
    {"role", &Settings::role, "What this node is"},
    {"rank", &Settings::rank, "This node's rank in its role. Unset: the lowest free one", 0,
     kMostNodes - 1},
    {"node_id", &Settings::node_id,
     "A stable name: a node that returns with it gets its rank back"},
    {"hosts_scheduler", &Settings::hosts_scheduler,
     "This worker or server also runs the scheduler"},
});

constexpr auto kJobSettings = std::to_array<Setting>({
    {"job", &Settings::job, "The job's name. A node with a different name cannot join"},
    {"launch", &Settings::launch,
     "The launcher's id for this run. A node with a different id cannot join. Unset: no check"},
    {"scheduler", Setting::AddressField{&Settings::scheduler},
     "Where the scheduler listens. Unset: there is no cluster"},
    {"workers", &Settings::workers, "How many workers the job starts with", 1, kMostNodes},
    {"servers", &Settings::servers, "How many servers the job starts with", 0, kMostNodes},
    {"partitions", &Settings::partitions,
     "How many parts the tables are cut into. It cannot change while the job runs", 1,
     limits::kPartitions},
    {"replicas", &Settings::replicas, "Copies of each partition, the primary included", 1,
     limits::kReplicas},
});

constexpr auto kTopologySettings = std::to_array<Setting>({
    {"worker_groups", &Settings::worker_groups, "Groups of workers that do not wait for each other",
     1, kMostNodes},
    {"workers_per_group", &Settings::workers_per_group,
     "Another way to give `workers`. 0: `workers` divided by `worker_groups`", 0, kMostNodes},
    {"workers_per_process", &Settings::workers_per_process, "Workers in each worker process", 1,
     kMostNodes},
    {"server_groups", &Settings::server_groups, "Groups of servers that each hold the whole model",
     1, kMostNodes},
    {"servers_per_group", &Settings::servers_per_group,
     "Another way to give `servers`. 0: `servers` divided by `server_groups`", 0, kMostNodes},
    {"servers_per_process", &Settings::servers_per_process, "Servers in each server process", 1,
     kMostNodes},
    {"separate_servers", &Settings::separate_servers,
     "Servers have processes of their own, instead of sharing the workers'"},
    {"process", &Settings::process, "Which process of the topology this is. Unset: just one node",
     0, (2 * kMostNodes) - 1},
    {"endpoints", &Settings::endpoints, "The host:port of each process, with commas between"},
    {"workspace", &Settings::workspace, "The folder that holds `checkpoint/` and `visualization/`"},
    {"sync_freq", &Settings::sync_freq,
     "How many updates a server group applies between exchanges with the other groups", 1,
     kAnyCount},
    {"share_memory", &Settings::share_memory,
     "Nodes on one host exchange data through shared memory instead of TCP"},
    {"poll_time", &Settings::poll_time,
     "Has no effect. It is accepted so that a topology file that names it loads"},
});

constexpr auto kNetworkSettings = std::to_array<Setting>({
    {"bind_host", Setting::HostField{&Settings::bind_host},
     "The address to listen on. Unset: loopback if the scheduler is there, else every interface"},
    {"advertise_host", Setting::HostField{&Settings::advertise_host},
     "The address that peers call. Unset: the one that this node reaches the scheduler from"},
    {"interface", &Settings::interface,
     "A network interface, such as `eth1`, whose address is `advertise_host`"},
    {"port", &Settings::port,
     "This node's port. A server's lanes take the ports after it, and each port's direct links the "
     "port 100 above. 0: any",
     0, 65535},
    {"direct_links", &Settings::direct_links,
     "Which traffic between hosts leaves ZeroMQ for a faster, plain TCP connection"},
    {"lanes", &Settings::lanes, "A server's table threads. 0: from the cores available", 0,
     limits::kLanes},
    {"io_threads", &Settings::io_threads, "ZeroMQ's threads. 0: from the cores available", 0, 64},
    {"queue_bytes", &Settings::queue_bytes, "Bytes pending for one peer past which a sender blocks",
     1},
});

constexpr auto kSecuritySettings = std::to_array<Setting>({
    {"secret_file", &Settings::secret_file,
     "The job's secret, from `gradwire secret`. Unset: your personal secret, valid on one host"},
    {"encrypt", &Settings::encrypt, "Encrypt data as well as control traffic. Needs a secret"},
    {"insecure", &Settings::insecure,
     "Without `secret_file`, use no secret at all, and listen beyond loopback too"},
});

constexpr auto kTimeSettings = std::to_array<Setting>({
    {"start_timeout", &Settings::start_timeout, "How long to wait for every node to register", 1},
    {"message_timeout", &Settings::message_timeout, "A message's deadline", 1},
    {"table_timeout", &Settings::table_timeout, "A table call's deadline, retries included", 1},
    {"heartbeat_timeout", &Settings::heartbeat_timeout, "The silence after which a node is suspect",
     1},
    {"lost_timeout", &Settings::lost_timeout,
     "How long to wait for a silent or restarting node that nothing can replace", 1},
});

constexpr auto kFailureSettings = std::to_array<Setting>({
    {"on_worker_loss", &Settings::on_worker_loss,
     "When a worker dies: end the job, wait for its restart, or go on without it"},
    {"recovery_path", &Settings::recovery_path,
     "The folder of the scheduler's state. Unset: the scheduler cannot restart"},
    {"checkpoint_dir", &Settings::checkpoint_dir,
     "Where the scheduler saves, on an interval and when a signal ends the job"},
    {"checkpoint_interval", &Settings::checkpoint_interval, "The time between saves. 0: never"},
    {"checkpoint_keep", &Settings::checkpoint_keep, "How many of the job's own checkpoints to keep",
     1, kAnyCount},
    {"checkpoint_incremental", &Settings::checkpoint_incremental,
     "The saves to `checkpoint_dir` write only the rows that have changed"},
});

constexpr auto kLogSettings = std::to_array<Setting>({
    {"log_dir", &Settings::log_dir,
     "The folder where each node writes its log. Unset: the program's glog, or standard error"},
    {"verbosity", &Settings::verbosity,
     "1 also logs users' requests and steps, and 2 the library's own requests. `GLOG_v` also sets "
     "it",
     0, kAnyCount},
    {"log_sample", &Settings::log_sample, "With `verbosity`, log one request or step in this many",
     1, kAnyCount},
    {"log_max_bytes", &Settings::log_max_bytes,
     "The size at which a log file is rotated. Four older ones are kept", 1},
    {"http_port", &Settings::http_port,
     "The port on which `gradwire scheduler` or `server` serves /metrics and /healthz. 0: none", 0,
     65535},
    {"http_host", Setting::HostField{&Settings::http_host}, "The address that `http_port` is on"},
});

constexpr auto kSettingSections = std::to_array<SettingSection>({
    {"This node", kIdentitySettings},
    {"The job", kJobSettings},
    {"Topology", kTopologySettings},
    {"Network", kNetworkSettings},
    {"Security", kSecuritySettings},
    {"Time limits", kTimeSettings},
    {"Failure", kFailureSettings},
    {"Logs", kLogSettings},
});

}  // namespace

std::span<const SettingSection> SettingSections() { return kSettingSections; }

}  // namespace gradwire
