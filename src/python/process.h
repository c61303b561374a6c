#pragma once

#include <sys/types.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "gradwire/node.h"
#include "interpreter.h"

namespace gradwire::python {

// Tasks that the library's threads queue for a Python thread. A forked child never locks the queue.
class Mailbox {
 public:
  // Throws in a forked child.
  void CheckOwner() const;
  bool in_child() const;

  // `task` will run with the GIL.
  void Post(std::function<void()> task);
  // Waits for the next task and runs it. Returns false once the mailbox is closed and empty.
  bool RunNext();
  void Close();

  static std::shared_ptr<Mailbox> Create();

 private:
  Mailbox();

  const pid_t owner_pid_;
  Mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_ GW_GUARDED_BY(mutex_);
  bool closed_ GW_GUARDED_BY(mutex_) = false;
};

class Process;

// One node of a Process. Jobs, tables and futures hold a handle, and may outlive the node.
struct NodeHandle {
  // Runs `work`, a method of Node or a function that takes the node first, without the GIL. Throws
  // if the process has been closed.
  template <typename Work, typename... Args>
  auto Call(const Work& work, Args&&... args) const;

  std::shared_ptr<Process> process;
  Node* node = nullptr;
};

// The nodes that one call of connect or LocalCluster runs. The GIL guards the fields.
class Process : public std::enable_shared_from_this<Process> {
 public:
  Process();

  // `prepare` is called with each node's handle before that node starts.
  void Start(const std::map<std::string, std::string>& settings, bool local, nb::handle prepare);
  // The process's own node comes first; in a local cluster, that is the first worker.
  std::vector<NodeHandle> Nodes();
  // Waits for the job's end on every node, and throws the first node's failure, or else another's.
  void Finish(Timeout timeout);
  // Stops every node. The nodes are destroyed when the calls in progress have returned.
  void Close();
  bool closed() const { return owner_ == nullptr; }

  // The nodes live at least as long as the result. Throws if the process has been closed.
  std::shared_ptr<void> Lease() const;
  const std::shared_ptr<Mailbox>& mailbox() const { return mailbox_; }

 private:
  const std::shared_ptr<Mailbox> mailbox_;
  std::shared_ptr<void> owner_;  // The LocalCluster or ClusterContext. Null once closed.
  std::function<void()> stop_;   // Calls Stop on `owner_`.
  std::vector<Node*> nodes_;
};

template <typename Work, typename... Args>
auto NodeHandle::Call(const Work& work, Args&&... args) const {
  std::shared_ptr<void> lease = process->Lease();
  return WithoutGil([&] {
    const std::shared_ptr<void> held = std::move(lease);
    return std::invoke(work, *node, std::forward<Args>(args)...);
  });
}

}  // namespace gradwire::python
