// Calling tasks by name, in a cluster that is described by a list of addresses or by a live job.
#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gradwire/buffer.h"
#include "gradwire/config.h"
#include "gradwire/message.h"
#include "gradwire/node.h"
#include "gradwire/status.h"

namespace gradwire {

struct TaskName {
  std::string job;
  int task = 0;

  // Takes `/job:NAME/replica:0/task:N` in any order, without the replica, with leading zeros and
  // with a device. Another replica gives kNotFound, and anything else kInvalidArgument.
  static Result<TaskName> Parse(std::string_view name);
  // Returns the full form, `/job:NAME/replica:0/task:N`.
  std::string ToString() const;
  friend bool operator==(const TaskName&, const TaskName&) = default;
};

// Jobs of any name, and the address of each of their tasks.
class ChannelSpec {
 public:
  struct Job {
    std::string name;
    std::map<int, std::string> tasks;  // host:port by task index.
  };

  // Adding a job fails and changes nothing if the job exists, or its name or an address is bad.
  Status AddHostPortsJob(std::string job, const std::vector<std::string>& host_ports);
  Status AddHostPortsJob(std::string job, std::map<int, std::string> host_ports);
  // Without this, {"a:1", "b:2"} could also be a pair of iterators for the map.
  Status AddHostPortsJob(std::string job, std::initializer_list<std::string> host_ports) {
    return AddHostPortsJob(std::move(job), std::vector(host_ports));
  }

  // In the order added.
  const std::vector<Job>& jobs() const { return jobs_; }
  // kNotFound for a task that is not listed.
  Result<std::string> AddressOf(const TaskName& name) const;

 private:
  std::vector<Job> jobs_;
};

// Carries requests to one task's named handlers. Calls behave as those of a Node do, from any
// thread. A channel from a list of addresses may outlive its cache.
// Do not destroy a channel or its cache from a callback.
class Channel {
 public:
  virtual ~Channel() = default;
  virtual RequestId SendMessageAsync(std::string_view name, Buffer payload,
                                     CallOptions options) = 0;
  virtual Result<Replies> Wait(const RequestId& id) = 0;
  Result<Buffer> SendMessageSync(std::string_view name, Buffer payload, CallOptions options = {});
};

struct ChannelTarget {
  TaskName task;
  std::string address;
  int slot = 0;  // Which of the task's channels this is.
};

using ChannelFactory = std::function<Result<std::shared_ptr<Channel>>(const ChannelTarget&)>;

// Makes channels to TaskServers, with a connection for each. Of the settings it uses `job`,
// `secret_file`, `message_timeout`, `queue_bytes` and those for logs.
Result<ChannelFactory> NewChannelFactory(const Config& config);

struct ChannelOptions {
  int channels_per_target = 1;
  // If set, replaces NewChannelFactory. It may run on any thread, and must not call the cache.
  ChannelFactory factory;
};

// Finds tasks by name and keeps their channels. Every method may be called from any thread.
class ChannelCache {
 public:
  // Needs no scheduler. `config` is for NewChannelFactory.
  static Result<std::unique_ptr<ChannelCache>> Create(ChannelSpec spec, const Config& config = {},
                                                      ChannelOptions options = {});
  // Follows the job of a started node, whose jobs are "server" and "worker" with ranks as task
  // indices. Its channels send through the node, which must outlive them.
  static Result<std::unique_ptr<ChannelCache>> Create(Node& node, ChannelOptions options = {});

  // Full names: jobs in the order added, tasks by number.
  std::vector<std::string> ListWorkers() const;
  std::vector<std::string> ListWorkersInJob(std::string_view job) const;
  // Returns the task's address, or kNotFound for a task that the cluster does not have.
  Result<std::string> TranslateTask(std::string_view task) const;
  // Makes a channel on first use. If a task has several channels, calls return them in turn.
  Result<std::shared_ptr<Channel>> FindWorkerChannel(std::string_view task);

 private:
  using SpecSource = std::function<std::shared_ptr<const ChannelSpec>()>;
  struct Target {
    std::string address;
    std::vector<std::shared_ptr<Channel>> channels;
    size_t next = 0;
  };

  static Result<std::unique_ptr<ChannelCache>> FromSource(SpecSource spec, ChannelOptions options);
  ChannelCache(SpecSource spec, ChannelOptions options)
      : spec_(std::move(spec)), options_(std::move(options)) {}

  const SpecSource spec_;
  const ChannelOptions options_;
  std::mutex mutex_;
  std::map<std::string, Target> targets_;  // By full name. Guarded by mutex_.
};

// One task of a ChannelSpec, answering on its listed port. Handlers run as a Node's do.
class TaskServer {
 public:
  // Listens on `bind_host`. Without that setting, it listens on loopback if the listed host is a
  // loopback address, and otherwise on every interface, which needs `secret_file` or `insecure`.
  // Gives kNotFound for a task that is not listed.
  static Result<std::unique_ptr<TaskServer>> Start(const ChannelSpec& spec, std::string_view task,
                                                   std::map<std::string, Handler> handlers,
                                                   const Config& config = {});
  // Stops listening. Do not destroy the server from one of its handlers.
  virtual ~TaskServer() = default;
};

}  // namespace gradwire
