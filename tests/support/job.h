// Jobs for tests: nodes of this process, each with its own ZeroMQ context. They meet over loopback
// TCP, and go on through shared memory unless the settings forbid it.
#pragma once

#include <gmock/gmock.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <condition_variable>
#include <filesystem>
#include <future>
#include <thread>

#include "base/descriptor.h"
#include "base/mutex.h"
#include "base/text.h"
#include "gradwire/gradwire.h"

namespace gradwire {

inline const NodeId kScheduler;
inline NodeId Server(int rank) { return {Role::kServer, rank}; }
inline NodeId Worker(int rank) { return {Role::kWorker, rank}; }

// These matchers take a Status or a Result.
MATCHER(Succeeds, "") {
  *result_listener << StatusOf(arg);
  return StatusOf(arg).ok();
}
MATCHER_P2(FailsWith, code, text, "") {
  *result_listener << StatusOf(arg);
  return StatusOf(arg).code() == code && StatusOf(arg).message().find(text) != std::string::npos;
}

// Polls a condition that no event announces. The time limit of the test ends a hopeless wait.
template <typename Condition>
void Until(const Condition& condition) {
  while (!condition()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

// A queue that any thread may use. Items keep the order in which they were put.
template <typename T>
class Mailbox {
 public:
  void Put(T item) {
    const MutexLock lock(mutex_);
    items_.push_back(std::move(item));
    changed_.notify_all();
  }
  // Waits for the first item that matches, and removes it.
  template <typename Match = bool (*)(const T&)>
  T Take(const Match& match = [](const T&) { return true; }) {
    const MutexLock lock(mutex_);
    while (std::ranges::none_of(items_, match)) mutex_.Wait(changed_);
    const auto found = std::ranges::find_if(items_, match);
    T item = std::move(*found);
    items_.erase(found);
    return item;
  }
  size_t size() const {
    const MutexLock lock(mutex_);
    return items_.size();
  }

 private:
  mutable Mutex mutex_;
  std::condition_variable changed_;
  std::vector<T> items_ GW_GUARDED_BY(mutex_);
};

// A loopback port that the system gives to nobody else, and that a node can still listen on.
class ReservedPort {
 public:
  ReservedPort() : socket_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    const int yes = 1;
    ::setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    EXPECT_EQ(::bind(socket_.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
    ::getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&address), &size);
    port_ = ntohs(address.sin_port);
  }
  uint16_t port() const { return port_; }
  std::string address() const { return StrCat("127.0.0.1:", port_); }
  int socket() const { return socket_.get(); }

 private:
  Descriptor socket_;
  uint16_t port_ = 0;
};

class ScratchFolder {
 public:
  ScratchFolder() : path_(testing::TempDir() + "gradwire-XXXXXX") {
    EXPECT_NE(::mkdtemp(path_.data()), nullptr);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() { std::filesystem::remove_all(path_); }
  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

class TcpJob {
 public:
  explicit TcpJob(Config settings = {}) : config(std::move(settings)) {
    config.scheduler = port_.address();
    config.log_sink = [this](const LogEvent& event) { log_.Put(event); };
  }
  TcpJob(const TcpJob&) = delete;
  TcpJob& operator=(const TcpJob&) = delete;
  ~TcpJob() {
    for (auto& [id, node] : nodes_) node->Stop();
  }

  Config ConfigOf(NodeId id) const {
    Config own = config;
    own.role = id.role;
    if (id.role != Role::kScheduler) own.rank = id.rank;
    return own;
  }
  // Replaces any node of that name, and does not wait for the job to start.
  std::shared_future<Status> Launch(NodeId id, const std::optional<Config>& own = {}) {
    Kill(id);
    Node& node = *(nodes_[id] = Node::Create(own.value_or(ConfigOf(id))).value());
    if (prepare) prepare(node);
    return starts_[id] = std::async(std::launch::async, [&node] { return node.Start(); }).share();
  }
  TcpJob& Start() {
    for (int rank = 0; rank < config.workers; ++rank) Launch(Worker(rank));
    for (int rank = 0; rank < config.servers; ++rank) Launch(Server(rank));
    Launch(kScheduler);
    for (auto& [id, start] : starts_) EXPECT_THAT(start.get(), Succeeds()) << id;
    return *this;
  }
  void Kill(NodeId id) {
    if (nodes_.contains(id)) nodes_[id]->Stop();
    starts_.erase(id);
    nodes_.erase(id);
  }

  Node& operator[](NodeId id) { return *nodes_.at(id); }
  Node& worker(int rank = 0) { return (*this)[Worker(rank)]; }
  template <typename Work>
  void ForEach(std::optional<Role> role, const Work& work) {
    std::vector<std::jthread> threads;
    for (auto& [id, node] : nodes_) {
      if (role.value_or(id.role) == id.role) threads.emplace_back(work, std::ref(*node));
    }
  }
  void Finish() {
    ForEach({}, [](Node& node) { EXPECT_THAT(node.Finish(), Succeeds()); });
  }
  // Waits for a line of any node's log that has all of `parts`.
  std::string AwaitLog(const std::vector<std::string>& parts) {
    return log_
        .Take([&](const LogEvent& event) {
          const std::string line = event.ToString() + " ";
          return std::ranges::all_of(
              parts, [&](const auto& part) { return line.find(part) != std::string::npos; });
        })
        .ToString();
  }

  Config config;
  std::function<void(Node&)> prepare;

 private:
  ReservedPort port_;
  Mailbox<LogEvent> log_;
  std::map<NodeId, std::unique_ptr<Node>> nodes_;
  std::map<NodeId, std::shared_future<Status>> starts_;
};

}  // namespace gradwire
