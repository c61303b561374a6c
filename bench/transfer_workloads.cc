#include <algorithm>
#include <cstring>
#include <memory>
#include <stdexcept>

#include "bench/measure.h"
#include "bench/row_load.h"
#include "bench/workload.h"

namespace gradwire::bench {
namespace {

// Each differs from the others, so that an answer to the wrong request is caught.
std::vector<Buffer> EchoPayloads(size_t bytes) {
  std::vector<Buffer> payloads(EchoWindow(bytes));
  uint64_t next = 0;
  for (Buffer& payload : payloads) {
    payload = Buffer::Allocate(bytes);
    for (uint64_t& word : payload.as<uint64_t>()) word = Scramble(++next);
  }
  return payloads;
}

void CheckEcho(std::span<const std::byte> answer, const Buffer& sent) {
  if (answer.size() != sent.size() || std::memcmp(answer.data(), sent.data(), sent.size()) != 0) {
    throw std::runtime_error("an echo differs from its request");
  }
}

Measurement RoundTrip(Client& client, const Trial& trial) {
  return [&, payloads = EchoPayloads(trial.size)] {
    size_t sent = 0;
    Figures figures = MeasureRounds(client, trial, {1, 2.0 * static_cast<double>(trial.size)}, [&] {
      const Buffer& payload = payloads[sent++ % payloads.size()];
      std::span<const std::byte> answer;
      const double seconds = SecondsFor([&] {
        client.StartEcho(payload);
        answer = client.FinishEcho();
      });
      CheckEcho(answer, payload);
      return seconds;
    });
    figures["value"] = figures["p50"];
    return figures;
  };
}

// A round goes once through the window, so its time is that of one request.
Measurement Rate(Client& client, const Trial& trial) {
  return [&, payloads = EchoPayloads(trial.size)] {
    const auto window = static_cast<double>(payloads.size());
    const RoundSize size{window, 2 * window * static_cast<double>(trial.size)};
    for (const Buffer& payload : payloads) client.StartEcho(payload);
    Figures figures = MeasureRounds(client, trial, size, [&] {
      return SecondsFor([&] {
        for (const Buffer& payload : payloads) {
          CheckEcho(client.FinishEcho(), payload);
          client.StartEcho(payload);
        }
      });
    });
    for (const Buffer& payload : payloads) CheckEcho(client.FinishEcho(), payload);
    return figures;
  };
}

Measurement Dense(Client& client, const Trial& trial) {
  const Buffer pushed = Buffer::Allocate(trial.size);
  const std::span<float> addend = pushed.as<float>();
  // Powers of two, so that each sum rounds as the count of pushes does in a float.
  for (size_t i = 0; i < addend.size(); ++i) {
    addend[i] = static_cast<float>(1 << (Scramble(i) % 16));
  }
  return [&client, &trial, pushed, addend, pushes = 0.0F]() mutable {
    std::vector<float> pulled(addend.size());
    const auto check = [&](size_t stride, float count, bool or_more) {
      for (size_t i = 0; i < addend.size(); i += stride) {
        const float sum = count * addend[i];
        if (pulled[i] != sum && !(or_more && pulled[i] > sum)) {
          throw std::runtime_error("a pulled sum is wrong");
        }
      }
    };
    const bool shared = trial.setup.workers > 1;
    const double bytes = 2.0 * static_cast<double>(trial.size);
    Figures figures = MeasureRounds(client, trial, {bytes / 1e9, bytes}, [&] {
      const double seconds = SecondsFor([&] {
        client.PushDense(pushed);
        client.PullDense(pulled);
      });
      check(16381, ++pushes, shared);  // A few of each chunk now, and all at the end.
      return seconds;
    });
    double total = 0;
    for (const std::vector<double>& worker : client.Gather({pushes})) total += worker[0];
    if (shared) client.PullDense(pulled);
    check(1, std::min(static_cast<float>(total), 0x1p24F), false);
    client.Gather({});  // Nobody pushes again before all have checked.
    return figures;
  };
}

Measurement Sparse(Client& client, const Trial& trial) {
  return [&, load = std::make_shared<RowLoad>(client, trial)] {
    const double bytes = 2.0 * kRowsPerStep * (sizeof(uint64_t) + 4.0 * trial.setup.rows.dim);
    Figures figures =
        MeasureRounds(client, trial, {kRowsPerStep, bytes}, [&] { return load->Step(); });
    load->Check();
    return figures;
  };
}

}  // namespace

std::vector<Workload> TransferWorkloads() {
  const std::vector<size_t> sweep = {4 << 10, 64 << 10, 256 << 10, 1 << 20, 8 << 20, 64 << 20};
  return {{"rtt", "us", Service::kEcho, RoundTrip, {kEchoBytes}, true},
          {"rate", "requests/s", Service::kEcho, Rate, {kEchoBytes}, true},
          {"dense-1m", "GB/s", Service::kDense, Dense, {1 << 20}},
          {"dense-64m", "GB/s", Service::kDense, Dense, {64 << 20}},
          {"dense", "GB/s", Service::kDense, Dense, sweep, true},
          {"sparse", "rows/s", Service::kSparse, Sparse, {kUsualRows}}};
}

}  // namespace gradwire::bench
