// Makes one call past each limit of the API, and prints its name and the error, for test_limits.py.
#include <gradwire/gradwire.h>
#include <sys/mman.h>

#include <iostream>
#include <string>

namespace gradwire {
namespace {

constexpr size_t kMiB = size_t{1} << 20;

// Memory that cannot be read, so a call that looks at it before refusing it crashes.
Buffer Untouchable(size_t size) {
  void* data = ::mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) throw std::bad_alloc();
  return {std::make_shared<int>(), data, size};
}

void Print(const char* limit, const Status& status) {
  std::cout << limit << '=' << status.ToString() << '\n';
}

// The first refusal of `call(name)`, with ever new names.
template <typename Call>
Status FirstRefusal(const Call& call) {
  Status status;
  for (int i = 0; i < 100'000 && status.ok(); ++i) status = call(std::to_string(i));
  return status;
}

void PassMessageLimits(Node& node) {
  const NodeId server{Role::kServer, 0};
  const Buffer huge = Untouchable(16384 * kMiB + 1);
  Print("message", node.SendMessageSync(server, "huge", huge).status());
  Print("reply", node.SendMessageSync(server, "huge", {}).status());
  Print("send", node.Wait(node.SendAsync(server, huge)).status());

  const std::string name(1025, 'x');
  Print("handler name", node.SendMessageSync(server, name, {}).status());
  Print("table name", SparseTable::Open(node, name, {}).status());
  Print("barrier name", node.Barrier({.name = name}));
  Print("route name", node.RegisterRoute(name));
  Print("event name", node.BroadcastEvent(name));
  Print("key name", node.PutMetadata(name, {}));

  const Buffer value = Untouchable(kMiB + 1);
  Print("metadata value", node.PutMetadata("key", value));
  Print("gathered value", node.AllGather(value).status());
  Print("event value", node.BroadcastEvent("event", value));
  Print("state value", node.Step(value));
  const Buffer largest = Buffer::Adopt(std::vector<char>(kMiB));
  Print("all metadata",
        FirstRefusal([&](const auto& key) { return node.PutMetadata(key, largest); }));
}

void PassTableLimits(Node& node) {
  Print("row", SparseTable::Open(node, "row", {.dim = 65537}).status());
  Print("dense", DenseTable::Open(node, "dense", {.size = (uint64_t{1} << 36) + 1}).status());
  CustomOptimizer custom{.name = "custom"};
  for (int i = 0; i < 65; ++i) custom.parameters[std::to_string(i)] = 0;
  Print("parameters", SparseTable::Open(node, "custom", {.optimizer = custom}).status());

  const size_t keys = (size_t{1} << 30) + 1;
  const auto table = SparseTable::Open(node, "table", {}).value();
  Print("keys",
        table.Pull(Untouchable(keys * 8).as<uint64_t>(), Untouchable(keys * 4).as<float>()));
  Print("tables",
        FirstRefusal([&](const auto& name) { return SparseTable::Open(node, name, {}).status(); }));
}

}  // namespace
}  // namespace gradwire

int main() {
  const auto serve = [](gradwire::Node& node) {
    node.Handle("huge", [](const gradwire::Request& request) {
      request.Reply(gradwire::Untouchable(16384 * gradwire::kMiB + 1));
    });
  };
  const auto cluster =
      gradwire::LocalCluster::Start({.partitions = 1, .lanes = 1, .io_threads = 1}, serve).value();
  // Tables come first, since their options are kept as metadata.
  gradwire::PassTableLimits(cluster->worker());
  gradwire::PassMessageLimits(cluster->worker());
  return cluster->Finish().ok() ? 0 : 1;
}
