// Bare ZeroMQ: the least that does each workload on a DEALER and a ROUTER that the calling threads
// own. It has no headers, no checks and no deadlines. Keep it as fast as it can be.

#include <algorithm>
#include <cstring>
#include <string>
#include <zmq.hpp>

#include "bench/flat_table.h"
#include "bench/runner.h"
#include "bench/system.h"

namespace gradwire::bench {
namespace {

constexpr size_t kChunkFloats = (1 << 20) / sizeof(float);
constexpr size_t kChunksInFlight = 8;

class Socket {
 public:
  Socket(zmq::socket_type type, const Trial& trial) : socket_(context_, type) {
    KeepFreedMemory();
    socket_.set(zmq::sockopt::linger, 0);
    socket_.set(zmq::sockopt::reconnect_ivl, 5);
    const std::string address = "tcp://127.0.0.1:" + std::to_string(trial.port);
    type == zmq::socket_type::router ? socket_.bind(address) : socket_.connect(address);
  }

  void Send(zmq::message_t&& frame, bool more = false) {
    socket_.send(frame, more ? zmq::send_flags::sndmore : zmq::send_flags::none);
  }
  // Without a copy: the bytes must stay as they are until the peer has answered.
  template <typename T>
  void Lend(std::span<T> values, bool more = false) {
    void* data = const_cast<std::remove_const_t<T>*>(values.data());
    Send(zmq::message_t(data, values.size_bytes(), nullptr, nullptr), more);
  }
  void Receive(zmq::message_t& frame) { (void)socket_.recv(frame); }
  // On a ROUTER: receives a request's first frame, and addresses the answer.
  void Accept(zmq::message_t& frame) {
    Receive(frame);
    Send(std::move(frame), true);
    Receive(frame);  // NOLINT(bugprone-use-after-move): sending leaves it empty, and usable.
  }

 private:
  zmq::context_t context_;
  zmq::socket_t socket_;
};

void ServeEchoes(Socket& socket) {
  for (;;) {
    zmq::message_t request;
    socket.Accept(request);
    socket.Send(std::move(request));
  }
}

// Chunks come in order, so none says where it belongs. An empty request is a pull.
void ServeDense(Socket& socket, size_t size) {
  HugeArray<float> values(size);
  zmq::message_t request;
  for (size_t offset = 0;; offset = offset + kChunkFloats < size ? offset + kChunkFloats : 0) {
    socket.Accept(request);
    const std::span chunk(&values[offset], std::min(kChunkFloats, size - offset));
    if (request.empty()) {
      socket.Lend(chunk);
    } else {
      AddFloats(chunk.data(), request.data(), chunk.size());
      socket.Send({});
    }
  }
}

// Keys alone are a pull; a second frame makes them a push.
void ServeSparse(Socket& socket, size_t size) {
  FlatTable table(size);
  std::vector<uint64_t> keys;
  zmq::message_t request;
  for (;;) {
    socket.Accept(request);
    keys.resize(request.size() / sizeof(uint64_t));
    std::memcpy(keys.data(), request.data(), request.size());
    if (request.more()) {
      socket.Receive(request);
      table.Push(keys, request.data());
      socket.Send({});
    } else {
      socket.Lend(table.Pull(keys));
    }
  }
}

void ServeZeromq(const Trial& trial) {
  Socket socket(zmq::socket_type::router, trial);
  switch (trial.service) {
    case Service::kEcho:
      return ServeEchoes(socket);
    case Service::kDense:
      return ServeDense(socket, trial.size / sizeof(float));
    case Service::kSparse:
      return ServeSparse(socket, trial.size);
  }
}

class ZeromqClient final : public Client {
 public:
  explicit ZeromqClient(const Trial& trial) : socket_(zmq::socket_type::dealer, trial) {}

  void StartEcho(const Buffer& payload) override { socket_.Lend(payload.bytes()); }

  std::span<const std::byte> FinishEcho() override {
    socket_.Receive(reply_);
    return {reply_.data<std::byte>(), reply_.size()};
  }

  void PushDense(const Buffer& values) override {
    const std::span<float> floats = values.as<float>();
    InChunks(
        floats.size(),
        [&](size_t offset) {
          socket_.Lend(floats.subspan(offset, std::min(kChunkFloats, floats.size() - offset)));
        },
        [](size_t /*offset*/) {});
  }

  void PullDense(std::span<float> out) override {
    InChunks(
        out.size(), [&](size_t /*offset*/) { socket_.Send({}); },
        [&](size_t offset) { std::memcpy(&out[offset], reply_.data(), reply_.size()); });
  }

  void PushRows(std::span<const uint64_t> keys, std::span<const float> gradients) override {
    socket_.Lend(keys, true);
    socket_.Lend(gradients);
    socket_.Receive(reply_);
  }

  void PullRows(std::span<const uint64_t> keys, std::span<float> out) override {
    socket_.Lend(keys);
    socket_.Receive(reply_);
    std::memcpy(out.data(), reply_.data(), reply_.size());
  }

 private:
  template <typename Ask, typename Take>
  void InChunks(size_t size, Ask ask, Take take) {
    for (size_t asked = 0, taken = 0; taken < size; taken += kChunkFloats) {
      const size_t window_end = std::min(size, taken + kChunksInFlight * kChunkFloats);
      for (; asked < window_end; asked += kChunkFloats) ask(asked);
      socket_.Receive(reply_);
      take(taken);
    }
  }

  Socket socket_;
  zmq::message_t reply_;
};

}  // namespace

System ZeromqSystem() { return {kZeromq, {"tcp"}, RunPair<ZeromqClient, ServeZeromq>}; }

}  // namespace gradwire::bench
