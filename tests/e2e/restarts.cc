// The documented loop, with a worker that is killed at a chosen moment, for test_restarts.py:
//   restarts FOLDER STEPS FILLER_ROWS [VICTIM MARK MICROSECONDS]
// Each worker's first process writes where it is to the file trace-RANK, a mark on each line. The
// victim's gets SIGKILL that many microseconds after it has written the mark of that number.
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <bit>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <iostream>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "gradwire/gradwire.h"

namespace gradwire {
namespace {

constexpr uint32_t kDim = 16;
constexpr uint64_t kTrainedRows = 200;

struct Kill {
  std::string victim;
  int mark = 0;
  int64_t microseconds = 0;
};

class Trace {
 public:
  // The file exists already in a restarted worker, which therefore writes nothing and lives.
  Trace(const std::string& rank, std::optional<Kill> kill)
      : fd_(::open(("trace-" + rank).c_str(), O_WRONLY | O_CREAT | O_EXCL, 0600)),
        kill_(std::move(kill)),
        doomed_(kill_ && kill_->victim == rank && fd_ >= 0) {
    if (doomed_) ::flock(fd_, LOCK_EX);
  }

  void Mark(const std::string& place) {
    if (fd_ < 0) return;
    const auto now = std::chrono::steady_clock::now().time_since_epoch();
    const std::string line =
        std::to_string(now / std::chrono::microseconds(1)) + " " + place + "\n";
    if (::write(fd_, line.data(), line.size()) < 0) std::abort();
    if (doomed_ && marks_++ == kill_->mark) KillIn(kill_->microseconds);
  }

  template <typename Call>
  auto Around(const std::string& name, const Call& call) {
    Mark("before " + name);
    Mark("in " + name);
    auto result = call();
    Mark("after " + name);
    return result;
  }

  // Keeps the job from ending before the kill. The victim's lock lasts as long as its process.
  void AwaitKill() const {
    if (kill_ && !doomed_) ::flock(::open(("trace-" + kill_->victim).c_str(), O_RDONLY), LOCK_SH);
  }

 private:
  static void KillIn(int64_t microseconds) {
    if (microseconds == 0) ::raise(SIGKILL);
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = SIGKILL;
    itimerspec delay{};
    delay.it_value = {microseconds / 1'000'000, microseconds % 1'000'000 * 1000};
    timer_t timer{};
    if (::timer_create(CLOCK_MONOTONIC, &event, &timer) != 0) std::abort();
    if (::timer_settime(timer, 0, &delay, nullptr) != 0) std::abort();
  }

  int fd_;
  std::optional<Kill> kill_;
  bool doomed_;
  int marks_ = 0;
};

uint64_t Mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 29);
}

uint64_t Digest(const SparseTable& table) {
  uint64_t sum = 0;
  const auto add = [&](SparseTable::Keys keys, std::span<const float> values) {
    for (size_t i = 0; i < keys.size(); ++i) {
      uint64_t hash = keys[i];
      for (const float value : values.subspan(i * kDim, kDim)) {
        hash = Mix(hash, std::bit_cast<uint32_t>(value));
      }
      sum += hash;
    }
  };
  table.Scan(add).ThrowIfError();
  return sum;
}

// The keys and the gradients depend on the state, and the next state on the rows that were pulled.
// So a step that is lost, repeated or taken on the wrong model changes the digest.
Status TakeStep(Node& node, const SparseTable& table, uint64_t& state, Trace& trace) {
  std::vector<uint64_t> keys(32);
  for (uint64_t& key : keys) key = (state = Mix(state, node.rank() + 1)) % kTrainedRows;
  std::vector<float> rows(keys.size() * kDim);
  trace.Around("pull", [&] { return table.Pull(keys, rows); }).ThrowIfError();
  for (float& value : rows) {
    state = Mix(state, std::bit_cast<uint32_t>(value));
    value -= static_cast<float>(state % 16) / 8;
  }
  return trace.Around("step", [&] {
    const RequestId push = table.PushAsync(keys, rows);
    node.Step(Buffer::Copy(std::to_string(state))).ThrowIfError();
    return node.Wait(push).status();
  });
}

Status Train(Node& node, const std::string& folder, uint64_t steps, uint64_t filler_rows,
             Trace& trace) {
  const SparseOptions options = {.dim = kDim,
                                 .optimizer = Adagrad{.lr = 0.5},
                                 .init = Normal{.std = 0.01},
                                 .consistency = Sync{}};
  const SparseTable table = SparseTable::Open(node, "rows", options).value();
  const Result<Restored> restored = trace.Around("restore", [&] { return node.Restore(folder); });
  uint64_t state = 0;
  if (restored.status().code() != Code::kNotFound && !restored->state.empty()) {
    state = std::stoull(std::string(restored->state.text()));
  }
  if (filler_rows > 0 && node.rank() == 0) {
    std::vector<uint64_t> keys(filler_rows);
    std::iota(keys.begin(), keys.end(), kTrainedRows);
    table.Push(keys, std::vector<float>(keys.size() * kDim, 1)).ThrowIfError();
  }

  const auto save = [&] { return node.Save(folder, Buffer::Copy(std::to_string(state))); };
  while (node.steps() < steps) {
    TakeStep(node, table, state, trace).ThrowIfError();
    if (node.steps() % 3 == 0)
      trace.Around("barrier", [&] { return node.Barrier(); }).ThrowIfError();
    if (node.steps() % 6 == 0) trace.Around("save", save).ThrowIfError();
  }
  trace.Around("last save", save).ThrowIfError();

  std::vector<float> row(kDim);
  table.Pull(std::vector<uint64_t>{0}, row).ThrowIfError();  // Waits for the last step.
  std::cout << "worker/" + std::to_string(node.rank()) + " step " + std::to_string(node.steps()) +
                   " state " + std::to_string(state) + " digest " + std::to_string(Digest(table)) +
                   "\n"
            << std::flush;
  trace.AwaitKill();
  trace.Mark("in finish");
  return {};
}

int Run(const std::vector<std::string>& words, const std::string& rank) {
  std::optional<Kill> kill;
  if (words.size() > 3) kill = {words.at(3), std::stoi(words.at(4)), std::stoll(words.at(5))};
  Trace trace(rank, kill);
  trace.Mark("in start");
  const Status status = RunProcess({.work = [&](Node& node) {
    return Train(node, words.at(0), std::stoull(words.at(1)), std::stoull(words.at(2)), trace);
  }});
  trace.Mark("after finish");
  if (!status.ok()) std::cerr << status.ToString() << '\n';
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace gradwire

int main(int argc, char** argv) {
  const char* rank = std::getenv("GRADWIRE_RANK");
  return rank != nullptr ? gradwire::Run({argv + 1, argv + argc}, rank) : 2;
}
