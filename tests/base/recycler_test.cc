#include "base/recycler.h"

#include <gtest/gtest.h>

#include <thread>
#include <vector>

namespace gradwire {
namespace {

TEST(Recycler, AThreadKeepsNoMoreBlocksThanItHasUsedAtOnce) {
  std::vector<void*> foreign(1000);
  for (void*& block : foreign) block = AllocateBlock(1024);
  std::thread([&foreign] {
    for (void* block : foreign) {
      FreeBlock(AllocateBlock(1024), 1024);
      FreeBlock(block, 1024);
    }
    EXPECT_LE(KeptBlockBytes(), 1024);
  }).join();
}

TEST(Recycler, TheBlocksOfABurstAreNotKeptForGood) {
  std::thread([] {
    FreeBlock(AllocateBlock(1 << 20), 1 << 20);
    for (int i = 0; i < 100'000; ++i) FreeBlock(AllocateBlock(64), 64);
    EXPECT_LE(KeptBlockBytes(), 64);
  }).join();
}

}  // namespace
}  // namespace gradwire
