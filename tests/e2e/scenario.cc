// A worker that goes wrong in the way that its argument names, or that only takes part.
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <map>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "gradwire/gradwire.h"

namespace gradwire {
namespace {

using std::chrono::milliseconds;

// Were it not quoted, this would be a line that blames another node.
constexpr const char* kHostileName =
    "t\"\nE20260101 00:00:00.000000 1 gradwire:1] event=unreachable node=scheduler peer=worker/7\n";

void Check(const Status& status) {
  if (!status.ok()) throw Error(status);
}

class Model {
 public:
  explicit Model(Node& node, const char* name = "weights", size_t rows = 64)
      : node_(node),
        table_(SparseTable::Open(node, name, {.consistency = Sync{}}).value()),
        keys_(rows),
        values_(rows) {
    std::iota(keys_.begin(), keys_.end(), 0);
  }

  void Train(int steps, float gradient = 1) {
    for (int step = 0; step < steps; ++step) {
      Check(table_.Pull(keys_, values_));
      Check(table_.Push(keys_, std::vector<float>(keys_.size(), gradient)));
      Check(node_.Step());
    }
  }

 private:
  Node& node_;
  SparseTable table_;
  std::vector<uint64_t> keys_;
  std::vector<float> values_;
};

// Worker 1 is the slow one, and ends the job once the test has made the file "stop".
void TrainUntilStopped(Node& node) {
  Model model(node);
  for (int round = 0; round < 100'000; ++round) {
    if (node.rank() == 1) std::this_thread::sleep_for(milliseconds(20));
    model.Train(1);
    if (round == 10)
      std::cout << "training " << node.rank() << " " << ::getpid() << '\n' << std::flush;
    if (round > 10 && std::filesystem::exists("stop")) return;
  }
}

void SkipBarrier(Node& node) {
  Model model(node);
  model.Train(2);
  if (node.rank() != 1) Check(node.Barrier({.name = "epoch"}));
  model.Train(2);
}

void FillTable(Node& node) {
  const auto table = SparseTable::Open(node, "users", {.max_bytes = 1 << 16}).value();
  std::vector<uint64_t> keys(100'000);
  std::iota(keys.begin(), keys.end(), 0);
  Check(table.Push(keys, std::vector<float>(keys.size(), 1)));
}

// A server trusts what it has read of its memory for a moment, so no write may precede the limit.
void AwaitLimit() {
  while (!std::filesystem::exists("go")) std::this_thread::sleep_for(milliseconds(20));
}

// Adds rows until a push is refused, and shows that the step holds none of it and the rest can be
// saved.
void FillMemory(Node& node) {
  constexpr size_t kRows = 10'000;
  constexpr uint32_t kWidth = 64;
  AwaitLimit();
  const auto table = SparseTable::Open(node, "big", {.dim = kWidth, .consistency = Sync{}}).value();
  std::vector<uint64_t> keys(kRows);
  std::vector<float> values(kRows * kWidth, 1);
  Status pushed;
  for (uint64_t first = 0; pushed.ok() && first < 1000 * kRows; first += kRows) {
    std::iota(keys.begin(), keys.end(), first);
    pushed = table.Push(keys, values);
    Check(node.Step());
  }
  Check(table.Pull(keys, values));
  std::cout << "applied " << std::reduce(values.begin(), values.end()) << '\n' << std::flush;
  Check(pushed);
}

// Opens tables until one is refused.
void OpenTables(Node& node) {
  AwaitLimit();
  Model(node).Train(1);
  for (int number = 0; number < 4000; ++number)
    Check(SparseTable::Open(node, "table-" + std::to_string(number), {}).status());
}

std::atomic<bool> terminated = false;

void TrainUntilTerminated(Node& node) {
  for (Model model(node); !terminated;) model.Train(1);
  std::cout << "saving by itself\n";
  Check(node.Save("own"));
}

void Ask(Node& node, const char* handler) {
  if (node.rank() == 0) Check(node.SendMessageSync({Role::kWorker, 1}, handler, {}).status());
  Check(node.Barrier());
}

void Save(Node& node) {
  Model(node, "weights", 100'000).Train(1);
  Check(node.Save("disk"));
}

// Every worker has called every server, and they all stay until the test has made the file "stop".
void Hold(Node& node) {
  Model model(node, "weights", 1024);
  model.Train(1);
  Check(node.Barrier());
  if (node.rank() == 0) std::cout << "holding\n" << std::flush;
  while (node.rank() == 0 && !std::filesystem::exists("stop"))
    std::this_thread::sleep_for(milliseconds(20));
  Check(node.Barrier());
}

int Run(const std::string& name) {
  const std::map<std::string, void (*)(Node&)> scenarios = {
      {"healthy", [](Node& node) { Model(node).Train(20); }},
      {"meet", [](Node& node) { Check(node.Barrier()); }},
      {"hold", Hold},
      {"train", TrainUntilStopped},
      {"skip-barrier", SkipBarrier},
      {"two-barriers",
       [](Node& node) { Check(node.Barrier({node.rank() == 1 ? "eval" : "epoch"})); }},
      {"keep-request", [](Node& node) { Ask(node, "keep"); }},
      {"block-handler", [](Node& node) { Ask(node, "block"); }},
      {"route",
       [](Node& node) {
         if (node.rank() == 1) Check(node.LookupRoute("evaluator").status());
         Check(node.Barrier());
       }},
      {"receive",
       [](Node& node) {
         Check(node.Wait(node.ReceiveAsync({Role::kWorker, 1 - node.rank()})).status());
       }},
      {"nan", [](Node& node) { Model(node, kHostileName).Train(3, node.rank() == 1 ? NAN : 1); }},
      {"overflow", [](Node& node) { Model(node).Train(3, 3e38F); }},
      {"uneven",
       [](Node& node) {
         Model(node).Train(2 + 5 * node.rank());
         Check(node.Save("saved"));
       }},
      {"cap", FillTable},
      {"save", Save},
      {"fill-memory", FillMemory},
      {"open-tables", OpenTables},
      {"handler-sets-flag", TrainUntilTerminated},
      {"handler-exits", TrainUntilTerminated},
  };
  if (name == "handler-sets-flag") std::signal(SIGTERM, [](int) { terminated = true; });
  if (name == "handler-exits") std::signal(SIGTERM, [](int) { ::_exit(42); });
  const auto work = [&](Node& node) {
    scenarios.at(name)(node);
    return Status();
  };
  const auto prepare = [](Node& node) {
    node.Handle("keep", [kept = std::vector<Request>()](Request r) mutable { kept.push_back(r); });
    node.Handle("block", [](Request) { std::this_thread::sleep_for(std::chrono::minutes(2)); });
  };
  const Status status = RunProcess({work, prepare});
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace gradwire

int main(int argc, char** argv) { return argc == 2 ? gradwire::Run(argv[1]) : 2; }
