#include "process.h"

#include <unistd.h>

#include <algorithm>
#include <thread>

#include "gradwire/cluster_context.h"
#include "gradwire/local_cluster.h"

namespace gradwire::python {

Mailbox::Mailbox() : owner_pid_(::getpid()) {}

std::shared_ptr<Mailbox> Mailbox::Create() {
  // A forked child leaks the mailbox: its condition variable would wait for the parent's threads.
  return {new Mailbox, [](Mailbox* mailbox) {
            if (!mailbox->in_child()) delete mailbox;
          }};
}

bool Mailbox::in_child() const { return ::getpid() != owner_pid_; }

void Mailbox::CheckOwner() const {
  if (!in_child()) return;
  throw Error({Code::kFailedPrecondition,
               "this process is a forked child, and the job's callbacks run in its parent"});
}

void Mailbox::Post(std::function<void()> task) {
  const MutexLock lock(mutex_);
  if (!closed_) tasks_.push_back(std::move(task));
  changed_.notify_one();
}

bool Mailbox::RunNext() {
  CheckOwner();
  const std::function<void()> task = WithoutGil([this] {
    const MutexLock lock(mutex_);
    while (!closed_ && tasks_.empty()) mutex_.Wait(changed_);
    if (tasks_.empty()) return std::function<void()>();
    std::function<void()> next = std::move(tasks_.front());
    tasks_.pop_front();
    return next;
  });
  if (task) task();
  return task != nullptr;
}

void Mailbox::Close() {
  if (in_child()) return;
  const MutexLock lock(mutex_);
  closed_ = true;
  changed_.notify_all();
}

Process::Process() : mailbox_(Mailbox::Create()) {}

void Process::Start(const std::map<std::string, std::string>& settings, bool local,
                    nb::handle prepare) {
  Config config = Config::FromEnvironment(settings).value();
  config.interrupted = Unlocked::Interrupted;
  std::vector<Node*> nodes;
  const auto on_node = [&](Node& node) {
    const Relocked locked;
    nodes.push_back(&node);
    // This handle serves only until `prepare` returns, since the start may yet fail.
    const auto lent = std::make_shared<Process>(*this);
    lent->owner_ = mailbox_;
    CallPython(prepare, nb::make_tuple(NodeHandle{lent, &node}));
    lent->owner_.reset();
  };

  owner_ = WithoutGil([&]() -> Result<std::shared_ptr<void>> {
             if (local) {
               auto cluster = LocalCluster::Start(config, on_node);
               if (!cluster.ok()) return cluster.status();
               stop_ = [started = cluster->get()] { started->Stop(); };
               return std::shared_ptr<void>(std::move(*cluster));
             }
             auto context = std::make_shared<ClusterContext>();
             const Status started = context->Initialize(config, on_node);
             if (!started.ok()) return started;
             stop_ = [initialized = context.get()] { initialized->Stop(); };
             return context;
           }).value();
  // Puts the workers first, then the servers, then the scheduler.
  std::ranges::sort(nodes, {}, [](const Node* node) {
    return std::pair(-static_cast<int>(node->role()), node->rank());
  });
  nodes_ = std::move(nodes);
}

std::vector<NodeHandle> Process::Nodes() {
  std::vector<NodeHandle> handles;
  handles.reserve(nodes_.size());
  for (Node* node : nodes_) handles.push_back({shared_from_this(), node});
  return handles;
}

void Process::Finish(Timeout timeout) {
  const std::optional<Duration> limit = ToDuration(timeout);
  const std::shared_ptr<void> lease = Lease();
  std::vector<Status> outcomes(nodes_.size());
  OrThrow(WithoutGil([&] {
    std::vector<std::jthread> others;
    for (size_t i = 1; i < nodes_.size(); ++i) {
      // The other nodes need no time limit, since they end when the first node does.
      others.emplace_back([&outcome = outcomes[i], node = nodes_[i]] {
        outcome = node->Finish();
        if (!outcome.ok()) outcome = outcome.WithContext(node->id().ToString());
      });
    }
    Status own = nodes_.front()->Finish(limit);
    if (!own.ok()) stop_();
    return own;
  }));
  std::ranges::for_each(outcomes, OrThrow);
}

void Process::Close() {
  std::shared_ptr<void> owner = std::move(owner_);
  WithoutGil([&] {
    // Other threads' calls hold the owner too, and return only when their node stops.
    if (owner.use_count() > 1) stop_();
    owner.reset();
    mailbox_->Close();
  });
}

std::shared_ptr<void> Process::Lease() const {
  if (closed()) throw Error({Code::kFailedPrecondition, "the job has been closed"});
  return owner_;
}

}  // namespace gradwire::python
