// One blocking TCP connection, with Nagle's algorithm off. Both ends know every size, so data is
// read straight to where it belongs.

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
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

  // Each returns how many bytes it moved, which is 0 if MSG_DONTWAIT kept it from blocking.
  size_t WriteSome(const void* data, size_t size, int flags) const {
    return Moved(send(fd_, data, size, flags | MSG_NOSIGNAL));
  }
  size_t ReadSome(void* data, size_t size, int flags) const {
    const ssize_t count = recv(fd_, data, size, flags);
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
      done += ReadSome(static_cast<char*>(data) + done, size - done, MSG_WAITALL);
    }
  }
  void AwaitEither() const {
    pollfd either{fd_, POLLIN | POLLOUT};
    poll(&either, 1, -1);
  }

  struct Closed : std::runtime_error {
    Closed() : std::runtime_error("the connection was closed") {}
  };

 private:
  static size_t Moved(ssize_t count) {
    if (count < 0 && errno != EAGAIN && errno != EINTR) ThrowErrno("the connection failed");
    return std::max<ssize_t>(count, 0);
  }

  int fd_ = socket(AF_INET, SOCK_STREAM, 0);
};

struct StreamRequest {
  uint32_t pushes = 0;
  uint32_t rows = 0;
};

// Small enough to be added while it is in the cache.
constexpr size_t kStreamChunkFloats = (256 << 10) / sizeof(float);

void ServeStreamEchoes(const Stream& stream) {
  std::vector<std::byte> bytes(256 << 10);
  for (;;) stream.Write(bytes.data(), stream.ReadSome(bytes.data(), bytes.size(), 0));
}

void ServeStreamDense(const Stream& stream, size_t size) {
  HugeArray<float> values(size);
  std::vector<float> chunk(kStreamChunkFloats);
  for (StreamRequest request;;) {
    stream.Read(&request, sizeof request);
    for (size_t offset = 0; request.pushes != 0 && offset < size; offset += chunk.size()) {
      const size_t count = std::min(chunk.size(), size - offset);
      stream.Read(chunk.data(), count * sizeof(float));
      AddFloats(&values[offset], chunk.data(), count);
    }
    stream.Write(&values[0], request.pushes != 0 ? 1 : size * sizeof(float));
  }
}

void ServeStreamSparse(const Stream& stream, size_t size) {
  FlatTable table(size);
  std::vector<uint64_t> keys;
  std::vector<float> gradients(kRowsPerFill * kRowFloats);
  for (StreamRequest request;;) {
    stream.Read(&request, sizeof request);
    keys.resize(request.rows);
    stream.Read(keys.data(), keys.size() * sizeof(uint64_t));
    if (request.pushes != 0) {
      stream.Read(gradients.data(), keys.size() * kRowFloats * sizeof(float));
      table.Push(keys, gradients.data());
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

class StreamClient final : public Client {
 public:
  explicit StreamClient(const Trial& trial) : stream_(trial, false), echo_bytes_(trial.size) {}

  // Requests are buffered until an answer has to be waited for, as in any buffered stream.
  void StartEcho(const Buffer& payload) override {
    unsent_.insert(unsent_.end(), payload.data(), payload.data() + payload.size());
    ++echoes_;
  }

  std::span<const std::byte> FinishEcho() override {
    if (received_ - taken_ < echo_bytes_) ExchangeEchoes();
    --echoes_;
    return std::span(answers_).subspan(std::exchange(taken_, taken_ + echo_bytes_), echo_bytes_);
  }

  void PushDense(const Buffer& values) override { Push({}, values.as<float>()); }
  void PullDense(std::span<float> out) override { Pull({}, out); }
  void PushRows(std::span<const uint64_t> keys, std::span<const float> gradients) override {
    Push(keys, gradients);
  }
  void PullRows(std::span<const uint64_t> keys, std::span<float> out) override { Pull(keys, out); }

 private:
  // It reads while it writes, since the server stops reading when its answers have no room.
  void ExchangeEchoes() {
    if (taken_ > 0)
      std::copy(answers_.data() + taken_, answers_.data() + received_, answers_.data());
    received_ -= std::exchange(taken_, 0);
    answers_.resize(std::max(answers_.size(), echoes_ * echo_bytes_));
    const auto read = [&](int flags) {
      received_ += stream_.ReadSome(&answers_[received_], answers_.size() - received_, flags);
    };
    for (size_t sent = 0; sent < unsent_.size();) {
      sent += stream_.WriteSome(&unsent_[sent], unsent_.size() - sent, MSG_DONTWAIT);
      if (sent == unsent_.size()) break;
      stream_.AwaitEither();
      read(MSG_DONTWAIT);
    }
    unsent_.clear();
    while (received_ < echo_bytes_) read(0);
  }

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
  size_t echo_bytes_;
  size_t echoes_ = 0;
  std::vector<std::byte> unsent_;
  std::vector<std::byte> answers_;
  size_t taken_ = 0;
  size_t received_ = 0;
};

}  // namespace

System SocketSystem() { return {"socket", {"tcp"}, RunPair<StreamClient, ServeStream>}; }

}  // namespace gradwire::bench
