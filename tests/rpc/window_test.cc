#include "rpc/window.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>

namespace gradwire::rpc {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

struct ModelLink {
  // Sends a gibibyte in chunks, and returns the share of the link's rate that it got.
  double Transfer(Window& window) {
    constexpr int kChunks = 1024;
    const Duration each(static_cast<int64_t>(1e9 * limits::kChunkBytes / bytes_per_second));
    const Time began = now;
    Time wire_free = now;
    std::deque<Time> acknowledgements;
    for (int sent = 0; sent < kChunks || !acknowledgements.empty(); acknowledgements.pop_front()) {
      for (; sent < kChunks && window.open(); ++sent) {
        window.Sent(limits::kChunkBytes, now);
        wire_free = std::max(wire_free, now) + each;
        acknowledgements.push_back(wire_free + round_trip);
      }
      most_chunks = std::max(most_chunks, acknowledgements.size());
      window.Acknowledged(limits::kChunkBytes, now = acknowledgements.front());
    }
    return kChunks * std::chrono::duration<double>(each) / (now - began);
  }

  double bytes_per_second;
  Duration round_trip;
  Time now;
  size_t most_chunks = 0;
};

TEST(WindowTest, AShortLinkIsFilledWithAFewChunksAtAnyRate) {
  for (const double rate : {1e7, 1.25e8, 3e9}) {
    Window window;
    ModelLink link{rate, microseconds(100)};
    EXPECT_GT(link.Transfer(window), 0.99);
    EXPECT_LE(link.most_chunks, 6);
  }
}

TEST(WindowTest, ALongLinkIsFilled) {
  Window window;
  ModelLink link{1.25e9, milliseconds(20)};
  EXPECT_GT(link.Transfer(window), 0.9);
}

TEST(WindowTest, ItFollowsALinkThatChanges) {
  Window window;
  ModelLink link{1.25e9, microseconds(100)};
  link.Transfer(window);
  link = {1.25e9, milliseconds(20), link.now + std::chrono::minutes(1)};
  EXPECT_GT(link.Transfer(window), 0.9);
  link = {1.25e9, microseconds(100), link.now};
  link.Transfer(window);
  EXPECT_LE(window.size(), 6 * limits::kChunkBytes);
}

TEST(WindowTest, ItHasABound) {
  Window window;
  ModelLink link{1e10, milliseconds(200)};
  link.Transfer(window);
  EXPECT_EQ(link.most_chunks * limits::kChunkBytes, Window::kMostBytes);
}

}  // namespace
}  // namespace gradwire::rpc
