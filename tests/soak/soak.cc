// The worker of soak.py, test_soak.py and test_strangers.py. Its first argument names what it does;
// it prints a line of figures, and exits non-zero if its data is wrong.
#include <gradwire/gradwire.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <numeric>
#include <random>
#include <thread>

namespace {

using gradwire::Buffer;
using gradwire::Code;
using gradwire::Node;
using gradwire::Status;

void Must(const Status& status) {
  if (!status.ok()) throw gradwire::Error(status);
}

uint64_t ResidentKiB() {
  uint64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * ::getpagesize() / 1024;
}

// Trains on ids that follow Zipf's law and drift: each rank passes to a new id once in a lifetime.
// The table's cap holds about a tenth of the ids that are in use at any time.
class Drift {
 public:
  explicit Drift(Node& node)
      : table_(gradwire::SparseTable::Open(node, "drift", kOptions).value()),
        random_(node.rank()) {}

  void Step() {
    for (uint64_t& key : keys_) {
      const double fraction = std::generate_canonical<double, 53>(random_);
      const auto rank =
          static_cast<uint64_t>(std::pow(1 - (fraction * (1 - std::pow(kIds, -0.05))), -20));
      key = rank + (kIds * ((steps_ + (rank * 7919)) / kLifetime));
    }
    Must(table_.Pull(keys_, rows_));
    for (size_t i = 0; i < rows_.size(); ++i) rows_[i] -= static_cast<float>(keys_[i / kDim] % 7);
    Must(table_.Push(keys_, rows_));
    if (++steps_ % 100 != 0) return;
    uint64_t bytes = 0;
    for (const gradwire::TableUsage& usage : table_.Usage().value()) bytes += usage.bytes;
    if (bytes > kOptions.max_bytes)
      throw gradwire::Error({Code::kInternal, "a table is past its cap"});
  }

 private:
  static constexpr uint64_t kIds = 5'000'000;
  static constexpr uint64_t kLifetime = 5000;
  static constexpr uint32_t kDim = 32;
  static inline const gradwire::SparseOptions kOptions = {.dim = kDim,
                                                          .optimizer = gradwire::RowwiseAdagrad{},
                                                          .max_bytes = kIds / 10 * 138,
                                                          .evict_by = gradwire::EvictBy::kFrequency,
                                                          .storage = gradwire::FloatType::kFloat16};

  const gradwire::SparseTable table_;
  std::mt19937_64 random_;
  std::vector<uint64_t> keys_ = std::vector<uint64_t>(4096);
  std::vector<float> rows_ = std::vector<float>(keys_.size() * kDim);
  uint64_t steps_ = 0;
};

// Pushes ones, several at a time, until a file called `stop` appears. Then the total must be exact.
// The file `progress-RANK` grows by a byte with each.
Status Sum(Node& node, const std::function<void()>& between) {
  const auto sparse = gradwire::SparseTable::Open(node, "sparse", {.dim = 4}).value();
  const auto dense = gradwire::DenseTable::Open(node, "dense", {.size = 8192}).value();
  std::vector<uint64_t> keys(2048);
  std::iota(keys.begin(), keys.end(), 0);
  const std::vector<float> ones(8192, 1);
  std::deque<gradwire::RequestId> pending;
  uint64_t pushes = 0;
  std::chrono::duration<double, std::milli> longest{};
  std::ofstream progress("progress-" + std::to_string(node.rank()));
  // A float counts exactly up to 2^24.
  for (; !std::filesystem::exists("stop") && pushes < (1 << 22); ++pushes) {
    const auto began = std::chrono::steady_clock::now();
    pending.push_back(sparse.PushAsync(keys, ones));
    pending.push_back(dense.PushAsync(ones));
    for (; pending.size() > 4; pending.pop_front()) Must(node.Wait(pending.front()).status());
    longest = std::max<decltype(longest)>(longest, std::chrono::steady_clock::now() - began);
    progress << '.' << std::flush;
    between();
  }
  for (const gradwire::RequestId& id : pending) Must(node.Wait(id).status());

  float total = 0;
  const std::vector<Buffer> counts = node.AllGather(Buffer::Adopt(std::vector{pushes})).value();
  for (const Buffer& count : counts) {
    total += static_cast<float>(count.as<uint64_t>()[0]);
  }
  std::vector<float> values(2 * ones.size());
  Must(sparse.Pull(keys, std::span(values).first(ones.size())));
  Must(dense.Pull(std::span(values).last(ones.size())));
  std::cout << "total=" << static_cast<uint64_t>(total) << " longest_ms=" << longest.count()
            << '\n';
  return std::ranges::count(values, total) == std::ssize(values)
             ? Status()
             : Status(Code::kDataLoss, "a sum is wrong");
}

void Pause() { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }

Status SumAndDrift(Node& node) {
  Drift drift(node);
  return Sum(node, [&] {
    drift.Step();
    Pause();
  });
}

// Pushes 1 MiB at a time, and never waits, until `stop` appears.
Status Flood(Node& node) {
  const auto table = gradwire::DenseTable::Open(node, "dense", {.size = 1 << 18}).value();
  uint64_t pushes = 0;
  for (; !std::filesystem::exists("stop"); ++pushes) {
    table.PushAsync(Buffer::Adopt(std::vector<float>(table.size(), 1)));
  }
  std::vector<float> values(table.size());
  Must(table.Pull(values));
  std::cout << "total=" << pushes << '\n';
  return std::ranges::count(values, static_cast<float>(pushes)) == std::ssize(values)
             ? Status()
             : Status(Code::kDataLoss, "a sum is wrong");
}

// Worker 0 sends worker 1 ten million requests, and waits for one in a thousand.
Status Requests(Node& node) {
  std::vector<uint64_t> resident;
  for (int million = 0; million < 10; ++million) {
    for (int i = 1; i <= 1'000'000 && node.rank() == 0; ++i) {
      const auto id =
          node.SendMessageAsync({gradwire::Role::kWorker, 1}, "echo", Buffer::Copy("a request"));
      if (i % 1000 == 0) Must(node.Wait(id).status());
    }
    Must(node.Barrier());
    resident.push_back(ResidentKiB());
  }
  std::cout << "first_kib=" << resident.front() << " last_kib=" << resident.back() << '\n';
  return {};
}

Status ThreeGiB(Node& node) {
  const auto table = gradwire::DenseTable::Open(node, "dense", {.size = uint64_t{3} << 28}).value();
  const Buffer buffer = Buffer::Allocate(table.size() * sizeof(float));
  const std::span<float> values = buffer.as<float>();
  const auto expected = [](size_t i) { return static_cast<float>(i % 16'777'213); };
  for (size_t i = 0; i < values.size(); ++i) values[i] = expected(i);
  Must(table.Push(buffer));
  std::ranges::fill(values, -1);
  Must(table.Pull(values));
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] != expected(i))
      return {Code::kDataLoss, "element " + std::to_string(i) + " is wrong"};
  }
  std::cout << "bytes=" << buffer.size() << '\n';
  return {};
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, Status (*)(Node&)> works = {
      {"sum", [](Node& node) { return Sum(node, [] {}); }},
      {"slow-sum", [](Node& node) { return Sum(node, Pause); }},
      {"sum-and-drift", SumAndDrift},
      {"flood", Flood},
      {"requests", Requests},
      {"three-gib", ThreeGiB}};
  const auto echo = [](Node& node) {
    node.Handle("echo", [](const gradwire::Request& request) { request.Reply(request.payload()); });
  };
  const Status status = gradwire::RunProcess({works.at(argc > 1 ? argv[1] : ""), echo});
  if (!status.ok()) std::cerr << status.ToString() << '\n';
  return status.ok() ? 0 : 1;
}
