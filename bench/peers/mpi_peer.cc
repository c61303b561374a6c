// Open MPI between two ranks that poll, each bound to a core. Receives are posted before their
// sends, straight into the memory that they are for, and large pushes overlap with their sums.
//
// Usage: mpirun -n 2 gradwire-bench-mpi TRIAL

#define OMPI_SKIP_MPICXX
#include <mpi.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <iostream>

#include "bench/flat_table.h"
#include "bench/workload.h"

namespace gradwire::bench {
namespace {

constexpr int kWorker = 0;
constexpr int kServer = 1;
constexpr size_t kChunkFloats = (1 << 20) / sizeof(float);
constexpr size_t kChunksPosted = 2;

// MPI's default handler ends the job on any error, so no call's result is looked at.
enum Tag : uint8_t { kData, kPush, kPull, kStop };

template <typename T>
void Send(std::span<T> values, int rank, Tag tag) {
  MPI_Send(values.data(), static_cast<int>(values.size_bytes()), MPI_BYTE, rank, tag,
           MPI_COMM_WORLD);
}

void Signal(int rank, Tag tag) { Send(std::span<char>(), rank, tag); }

template <typename T>
MPI_Request StartSend(std::span<T> values, int rank, Tag tag) {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Isend(values.data(), static_cast<int>(values.size_bytes()), MPI_BYTE, rank, tag,
            MPI_COMM_WORLD, &request);
  return request;
}

template <typename T>
MPI_Request StartReceive(std::span<T> into, int rank, int tag = MPI_ANY_TAG) {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Irecv(into.data(), static_cast<int>(into.size_bytes()), MPI_BYTE, rank, tag, MPI_COMM_WORLD,
            &request);
  return request;
}

MPI_Status Await(MPI_Request request) {
  MPI_Status status;
  MPI_Wait(&request, &status);
  return status;
}

void AwaitSignal(int rank) { Await(StartReceive(std::span<char>(), rank)); }

std::span<float> ChunkOf(std::span<float> floats, size_t index) {
  const std::span<float> rest = floats.subspan(index * kChunkFloats);
  return rest.first(std::min(kChunkFloats, rest.size()));
}

size_t ChunksIn(size_t floats) { return (floats + kChunkFloats - 1) / kChunkFloats; }

void ServeEchoes(size_t size) {
  std::vector<std::byte> bytes(size);
  while (Await(StartReceive(std::span(bytes), kWorker)).MPI_TAG != kStop) {
    Send(std::span(bytes), kWorker, kData);
  }
}

// A push is its chunks in order, and the first one's tag says so.
void ServeDense(size_t size) {
  HugeArray<float> storage(size);
  const std::span values(&storage[0], size);
  HugeArray<float> addends(kChunksPosted * kChunkFloats);
  const auto addend = [&](size_t chunk) {
    return std::span(&addends[chunk % kChunksPosted * kChunkFloats], kChunkFloats);
  };
  for (int tag = 0; (tag = Await(StartReceive(addend(0), kWorker)).MPI_TAG) != kStop;) {
    if (tag == kPull) {
      Send(values, kWorker, kData);
      continue;
    }
    for (size_t chunk = 0; chunk < ChunksIn(size); ++chunk) {
      MPI_Request next = MPI_REQUEST_NULL;
      if (chunk + 1 < ChunksIn(size)) next = StartReceive(addend(chunk + 1), kWorker);
      const std::span<float> sums = ChunkOf(values, chunk);
      AddFloats(sums.data(), addend(chunk).data(), sums.size());
      Await(next);
    }
    Signal(kWorker, kData);
  }
}

void ServeSparse(size_t size) {
  FlatTable table(size);
  std::vector<uint64_t> keys(kRowsPerFill);
  std::vector<float> gradients(kRowsPerFill * kRowFloats);
  for (;;) {
    const MPI_Status status = Await(StartReceive(std::span(keys), kWorker));
    if (status.MPI_TAG == kStop) return;
    int bytes = 0;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    const auto given = std::span(keys).first(bytes / sizeof(uint64_t));
    if (status.MPI_TAG == kPull) {
      Send(table.Pull(given), kWorker, kData);
    } else {
      Await(StartReceive(std::span(gradients), kWorker));
      table.Push(given, gradients.data());
      Signal(kWorker, kData);
    }
  }
}

class MpiClient final : public Client {
 public:
  void StartEcho(const Buffer& payload) override {
    // A lone request has one slot, which stays in the cache.
    if (started_ == finished_) started_ = finished_ = 0;
    Echo& echo = echoes_[started_++ % kEchoesInFlight];
    echo.answer.resize(payload.size());
    echo.requests = {StartReceive(std::span(echo.answer), kServer, kData),
                     StartSend(payload.bytes(), kServer, kData)};
  }

  std::span<const std::byte> FinishEcho() override {
    Echo& echo = echoes_[finished_++ % kEchoesInFlight];
    MPI_Waitall(2, echo.requests.data(), MPI_STATUSES_IGNORE);
    answer_.swap(echo.answer);
    return answer_;
  }

  void PushDense(const Buffer& values) override {
    std::vector<MPI_Request> sends(ChunksIn(values.as<float>().size()));
    for (size_t chunk = 0; chunk < sends.size(); ++chunk) {
      sends[chunk] = StartSend(ChunkOf(values.as<float>(), chunk), kServer, kPush);
    }
    MPI_Waitall(static_cast<int>(sends.size()), sends.data(), MPI_STATUSES_IGNORE);
    AwaitSignal(kServer);
  }

  void PullDense(std::span<float> out) override { PullRows({}, out); }

  void PushRows(std::span<const uint64_t> keys, std::span<const float> gradients) override {
    std::array sends = {StartSend(keys, kServer, kPush), StartSend(gradients, kServer, kData)};
    MPI_Waitall(2, sends.data(), MPI_STATUSES_IGNORE);
    AwaitSignal(kServer);
  }

  void PullRows(std::span<const uint64_t> keys, std::span<float> out) override {
    MPI_Request reply = StartReceive(out, kServer);
    Send(keys, kServer, kPull);
    Await(reply);
  }

 private:
  struct Echo {
    std::vector<std::byte> answer;
    std::array<MPI_Request, 2> requests{};
  };

  std::array<Echo, kEchoesInFlight> echoes_;
  size_t started_ = 0;
  size_t finished_ = 0;
  std::vector<std::byte> answer_;
};

void RunRank(Trial trial) {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  pid_t server = getpid();
  MPI_Bcast(&server, sizeof server, MPI_BYTE, kServer, MPI_COMM_WORLD);
  trial.server_pids = {server};
  if (rank == kWorker) {
    MpiClient client;
    Work(client, trial);
    return Signal(kServer, kStop);
  }
  switch (trial.service) {
    case Service::kEcho:
      return ServeEchoes(trial.size);
    case Service::kDense:
      return ServeDense(trial.size / sizeof(float));
    case Service::kSparse:
      return ServeSparse(trial.size);
  }
}

}  // namespace
}  // namespace gradwire::bench

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "this is a part of `gradwire-bench --systems mpi`\n";
    return 2;
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  MPI_Init(&argc, &argv);
  gradwire::bench::RunRank(gradwire::bench::TrialFromJson(argv[1]));
  MPI_Finalize();
} catch (const std::exception& error) {
  std::cerr << "gradwire-bench: mpi: " << error.what() << '\n';
  return 1;
}
