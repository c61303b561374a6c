#include <algorithm>
#include <cstring>
#include <numeric>
#include <stdexcept>

#include "bench/row_load.h"
#include "bench/timing.h"
#include "bench/workload.h"

namespace gradwire::bench {
namespace {

double RoundsPerSecond(const std::vector<double>& times) {
  return static_cast<double>(times.size()) / std::reduce(times.begin(), times.end());
}

// Each differs from the others, so that an answer to the wrong request is caught.
std::vector<Buffer> EchoPayloads() {
  std::vector<Buffer> payloads;
  uint64_t next = 0;
  while (payloads.size() < kEchoesInFlight) {
    payloads.push_back(Buffer::Allocate(kEchoBytes));
    for (uint64_t& word : payloads.back().as<uint64_t>()) word = Scramble(++next);
  }
  return payloads;
}

void FinishAndCheck(Client& client, const Buffer& sent) {
  const std::span<const std::byte> answer = client.FinishEcho();
  if (answer.size() != kEchoBytes || std::memcmp(answer.data(), sent.data(), kEchoBytes) != 0) {
    throw std::runtime_error("an echo differs from its request");
  }
}

Figures RoundTrip(Client& client, const Trial& trial) {
  const std::vector<Buffer> payloads = EchoPayloads();
  size_t sent = 0;
  const std::vector<double> times = Repeat(trial.seconds, [&] {
    const Buffer& payload = payloads[sent++ % payloads.size()];
    return SecondsFor([&] {
      client.StartEcho(payload);
      FinishAndCheck(client, payload);
    });
  });
  return {{"value", 1e6 * Quantile(times, 0.5)}, {"p99", 1e6 * Quantile(times, 0.99)}};
}

Figures Rate(Client& client, const Trial& trial) {
  const std::vector<Buffer> payloads = EchoPayloads();
  for (const Buffer& payload : payloads) client.StartEcho(payload);
  const std::vector<double> times = Repeat(trial.seconds, [&] {
    return SecondsFor([&] {
      for (const Buffer& payload : payloads) {
        FinishAndCheck(client, payload);
        client.StartEcho(payload);
      }
    });
  });
  for (const Buffer& payload : payloads) FinishAndCheck(client, payload);
  return {{"value", RoundsPerSecond(times) * kEchoesInFlight}};
}

Figures Dense(Client& client, const Trial& trial) {
  const Buffer pushed = Buffer::Allocate(trial.size * sizeof(float));
  const std::span<float> addend = pushed.as<float>();
  // Powers of two, so that the sums are exact.
  for (size_t i = 0; i < trial.size; ++i) addend[i] = static_cast<float>(1 << (Scramble(i) % 16));
  std::vector<float> pulled(trial.size);
  float pushes = 0;
  const auto check = [&](size_t stride) {
    for (size_t i = 0; i < trial.size; i += stride) {
      if (pulled[i] != pushes * addend[i]) throw std::runtime_error("a pulled sum is wrong");
    }
  };
  const std::vector<double> times = Repeat(trial.seconds, [&] {
    const double seconds = SecondsFor([&] {
      client.PushDense(pushed);
      client.PullDense(pulled);
    });
    ++pushes;
    check(16381);  // A few of each chunk now, and all at the end.
    return seconds;
  });
  check(1);
  return {{"value", RoundsPerSecond(times) * 2 * static_cast<double>(pushed.size()) / 1e9}};
}

Figures Sparse(Client& client, const Trial& trial) {
  RowLoad load(client, trial.size);
  const std::vector<double> times = Repeat(trial.seconds, [&] { return load.Step(); });
  load.Check();
  return {{"value", RoundsPerSecond(times) * kRowsPerStep}};
}

}  // namespace

std::vector<Workload> TransferWorkloads() {
  constexpr size_t kFloatsPerMiB = (1 << 20) / sizeof(float);
  return {{"rtt", "us", Service::kEcho, 0, RoundTrip},
          {"rate", "requests/s", Service::kEcho, 0, Rate},
          {"dense-1m", "GB/s", Service::kDense, kFloatsPerMiB, Dense},
          {"dense-64m", "GB/s", Service::kDense, 64 * kFloatsPerMiB, Dense},
          {"sparse", "rows/s", Service::kSparse, 0, Sparse}};
}

}  // namespace gradwire::bench
