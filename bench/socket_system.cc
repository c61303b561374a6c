// The limit over TCP: one connection with Nagle's algorithm off, which both ends poll and never
// sleep on. They know every size, so data is read straight to where it belongs. Keep it as fast as
// it can be.

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <thread>
#include <utility>

#include "bench/children.h"
#include "bench/flat_table.h"
#include "bench/runner.h"
#include "bench/system.h"

namespace gradwire::bench {
namespace {

// It lives as long as its process.
class Stream {
 public:
  Stream(const Trial& trial, bool serves) {
    sockaddr_in address{AF_INET, htons(trial.port), {htonl(INADDR_LOOPBACK)}};
    const auto* generic = reinterpret_cast<const sockaddr*>(&address);
    if (serves) {
      if (bind(fd_, generic, sizeof address) != 0 || listen(fd_, 1) != 0) ThrowErrno("listen");
      fd_ = accept(fd_, nullptr, nullptr);
    } else {
      while (connect(fd_, generic, sizeof address) != 0) {
        if (errno != ECONNREFUSED) ThrowErrno("connect");
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
      }
    }
    const int yes = 1;
    if (setsockopt(fd_, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes) != 0) ThrowErrno("connect");
  }

  // Neither waits, and each returns how many bytes it moved.
  size_t WriteSome(const void* data, size_t size, int flags = 0) const {
    return Moved(send(fd_, data, size, flags | MSG_DONTWAIT | MSG_NOSIGNAL));
  }
  size_t ReadSome(void* data, size_t size) const {
    const ssize_t count = recv(fd_, data, size, MSG_DONTWAIT);
    if (count == 0) throw Closed();
    return Moved(count);
  }

  void Write(const void* data, size_t size, int flags = 0) const {
    for (size_t done = 0; done < size;) {
      done += WriteSome(static_cast<const char*>(data) + done, size - done, flags);
    }
  }
  void Read(void* data, size_t size) const {
    for (size_t done = 0; done < size;) {
      done += ReadSome(static_cast<char*>(data) + done, size - done);
    }
  }

  struct Closed : std::runtime_error {
    Closed() : std::runtime_error("the connection was closed") {}
  };

 private:
  // It yields when nothing moved, since the other end may be waiting for this core.
  static size_t Moved(ssize_t count) {
    if (count >= 0) return count;
    if (errno != EAGAIN && errno != EINTR) ThrowErrno("the connection failed");
    sched_yield();
    return 0;
  }

  int fd_ = socket(AF_INET, SOCK_STREAM, 0);
};

struct StreamRequest {
  uint32_t pushes = 0;
  uint32_t rows = 0;
};

// Small enough to be still in the cache when it is added or sent on.
constexpr size_t kStreamChunkBytes = 256 << 10;
constexpr size_t kStreamChunkFloats = kStreamChunkBytes / sizeof(float);

void ServeStreamEchoes(const Stream& stream) {
  HugeArray<std::byte> chunk(kStreamChunkBytes);
  for (;;) stream.Write(&chunk[0], stream.ReadSome(&chunk[0], kStreamChunkBytes));
}

void ServeStreamDense(const Stream& stream, size_t size) {
  HugeArray<float> values(size);
  HugeArray<float> chunk(kStreamChunkFloats);
  for (StreamRequest request;;) {
    stream.Read(&request, sizeof request);
    for (size_t offset = 0; request.pushes != 0 && offset < size; offset += kStreamChunkFloats) {
      const size_t count = std::min(kStreamChunkFloats, size - offset);
      stream.Read(&chunk[0], count * sizeof(float));
      AddFloats(&values[offset], &chunk[0], count);
    }
    stream.Write(&values[0], request.pushes != 0 ? 1 : size * sizeof(float));
  }
}

void ServeStreamSparse(const Stream& stream, size_t size) {
  FlatTable table(size);
  std::vector<uint64_t> keys;
  HugeArray<float> gradients(kRowsPerFill * kRowFloats);
  for (StreamRequest request;;) {
    stream.Read(&request, sizeof request);
    keys.resize(request.rows);
    stream.Read(keys.data(), keys.size() * sizeof(uint64_t));
    if (request.pushes != 0) {
      stream.Read(&gradients[0], keys.size() * kRowFloats * sizeof(float));
      table.Push(keys, &gradients[0]);
      stream.Write(&request, 1);
    } else {
      const std::span<float> rows = table.Pull(keys);
      stream.Write(rows.data(), rows.size_bytes());
    }
  }
}

void ServeStream(const Trial& trial) try {
  const Stream stream(trial, true);
  switch (trial.service) {
    case Service::kEcho:
      return ServeStreamEchoes(stream);
    case Service::kDense:
      return ServeStreamDense(stream, trial.size / sizeof(float));
    case Service::kSparse:
      return ServeStreamSparse(stream, trial.size);
  }
} catch (const Stream::Closed&) {
  return;  // The worker has finished.
}

// The worker's end of the echoes. Requests go out half a window at a time, so that the server works
// on one half while the worker takes the other.
class EchoPipeline {
 public:
  EchoPipeline(const Stream& stream, size_t bytes)
      : stream_(stream),
        bytes_(bytes),
        batch_bytes_(bytes * std::clamp<size_t>(kStreamChunkBytes / bytes, 1, kEchoesInFlight / 2)),
        ring_bytes_(bytes * EchoWindow(bytes)),
        batch_(batch_bytes_),
        ring_(ring_bytes_) {}

  void Start(const Buffer& payload) {
    // A request that is a batch by itself needs no copy.
    if (bytes_ == batch_bytes_) return Send(payload.data(), bytes_);
    std::memcpy(&batch_[batched_], payload.data(), bytes_);
    batched_ += bytes_;
    if (batched_ == batch_bytes_) SendBatch();
  }

  std::span<const std::byte> Finish() {
    if (ready_ < bytes_) Await();
    const std::span answer(&ring_[oldest_], bytes_);
    ready_ -= bytes_;
    oldest_ = oldest_ + bytes_ == ring_bytes_ ? 0 : oldest_ + bytes_;
    return answer;
  }

 private:
  void Await() {
    // If the oldest request has left already, the batch can go on filling.
    if (ready_ + awaited_ == 0) SendBatch();
    while (ready_ < bytes_) Receive();
  }

  void SendBatch() { Send(&batch_[0], std::exchange(batched_, 0)); }

  // It reads while it writes, since the server stops reading when its answers have no room.
  void Send(const std::byte* data, size_t size) {
    // One echo at a time then uses the same memory, which stays in the cache.
    if (ready_ + awaited_ == 0) oldest_ = 0;
    awaited_ += size;
    for (size_t done = stream_.WriteSome(data, size); done < size;) {
      Receive();
      done += stream_.WriteSome(data + done, size - done);
    }
  }

  void Receive() {
    const size_t end = (oldest_ + ready_) % ring_bytes_;
    const size_t count = stream_.ReadSome(&ring_[end], std::min(awaited_, ring_bytes_ - end));
    ready_ += count;
    awaited_ -= count;
  }

  const Stream& stream_;
  size_t bytes_;  // Of one echo.
  size_t batch_bytes_;
  size_t ring_bytes_;
  HugeArray<std::byte> batch_;
  // Answers are read into this. It holds a whole window, so none wraps round or is overwritten.
  HugeArray<std::byte> ring_;
  size_t oldest_ = 0;  // Where in ring_ the next answer to be taken starts.
  // The bytes of the unfinished echoes are in one of these three states.
  size_t batched_ = 0;
  size_t awaited_ = 0;
  size_t ready_ = 0;
};

class StreamClient final : public Client {
 public:
  explicit StreamClient(const Trial& trial) : stream_(trial, false) {
    if (trial.service == Service::kEcho) echoes_.emplace(stream_, trial.size);
  }

  void StartEcho(const Buffer& payload) override { echoes_->Start(payload); }
  std::span<const std::byte> FinishEcho() override { return echoes_->Finish(); }
  void PushDense(const Buffer& values) override { Push({}, values.as<float>()); }
  void PullDense(std::span<float> out) override { Pull({}, out); }
  void PushRows(std::span<const uint64_t> keys, std::span<const float> gradients) override {
    Push(keys, gradients);
  }
  void PullRows(std::span<const uint64_t> keys, std::span<float> out) override { Pull(keys, out); }

 private:
  void Ask(bool pushes, std::span<const uint64_t> keys) {
    const StreamRequest request{pushes, static_cast<uint32_t>(keys.size())};
    stream_.Write(&request, sizeof request, pushes || !keys.empty() ? MSG_MORE : 0);
    stream_.Write(keys.data(), keys.size_bytes(), pushes ? MSG_MORE : 0);
  }
  void Push(std::span<const uint64_t> keys, std::span<const float> values) {
    Ask(true, keys);
    stream_.Write(values.data(), values.size_bytes());
    char done = 0;
    stream_.Read(&done, 1);
  }
  void Pull(std::span<const uint64_t> keys, std::span<float> out) {
    Ask(false, keys);
    stream_.Read(out.data(), out.size_bytes());
  }

  Stream stream_;
  std::optional<EchoPipeline> echoes_;
};

}  // namespace

System SocketSystem() { return {kSocket, {"tcp"}, RunPair<StreamClient, ServeStream>}; }

}  // namespace gradwire::bench
