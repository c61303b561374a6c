// This is a program of its own, since it replaces operator new to count a thread's allocations.
#include <cstdlib>
#include <numeric>

#include "support/job.h"

namespace {
thread_local size_t allocations = 0;
}  // namespace

// The sanitizers have their own operator new, and under AddressSanitizer nothing is recycled.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
void* operator new(size_t bytes) {
  ++allocations;
  void* block = std::malloc(bytes);
  return block != nullptr ? block : throw std::bad_alloc();
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }
#endif

namespace gradwire {
namespace {

class AllocationTest : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    job_.config.share_memory = GetParam();
    job_.prepare = [](Node& node) {
      node.Handle("a handler with a long name",
                  [](const Request& request) { request.Reply(request.payload()); });
    };
    job_.Start();
    if (allocations == 0) GTEST_SKIP() << "a sanitizer has operator new";
  }

  // The caller's thread also runs the node's timers, and the move to a link, which do allocate. So
  // this looks for a stretch of calls with no allocation at all.
  static void ExpectNone(const std::function<void()>& calls) {
    size_t fewest = SIZE_MAX;
    for (int stretch = 0; stretch < 100 && fewest > 0; ++stretch) {
      const size_t before = allocations;
      for (int i = 0; i < 50; ++i) calls();
      fewest = std::min(fewest, allocations - before);
    }
    EXPECT_EQ(fewest, 0);
  }

  TcpJob job_{{.workers = 1, .servers = 2, .lanes = 1, .direct_links = DirectLinks::kAll}};
};
INSTANTIATE_TEST_SUITE_P(SharedMemoryAndDirect, AllocationTest, testing::Bool());

// Wait would allocate the vector that it returns.
TEST_P(AllocationTest, AMessageNeedsNone) {
  const Buffer payload = Buffer::Copy("payload");
  Node& node = job_.worker();
  ExpectNone([&] {
    const RequestId id = node.SendMessageAsync(Server(0), "a handler with a long name", payload);
    ASSERT_TRUE(node.WaitFor(id, std::chrono::minutes(1)));
  });
}

TEST_P(AllocationTest, AStepOfTrainingNeedsNone) {
  Node& node = job_.worker();
  const auto sparse =
      SparseTable::Open(node, "a table with a long name", {.dim = 8, .consistency = Sync()})
          .value();
  const auto dense = DenseTable::Open(node, "dense", {.size = 100'000}).value();
  std::vector<uint64_t> keys(1000);
  std::vector<float> rows(keys.size() * 8);
  std::vector<float> values(dense.size());
  ExpectNone([&, first = uint64_t{0}]() mutable {
    std::iota(keys.begin(), keys.end(), ++first);
    keys.back() = first;
    ASSERT_TRUE(sparse.Pull(keys, rows).ok() && dense.Pull(values).ok());
    ASSERT_TRUE(sparse.Push(keys, rows).ok() && dense.Push(values).ok() && node.Step().ok());
  });
}

}  // namespace
}  // namespace gradwire
