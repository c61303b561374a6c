// gRPC as its performance guide advises: one channel and one long-lived bidirectional stream, the
// generic stub so that nothing is serialized, a completion queue on the calling thread, and batched
// writes. Tensors are sent without a copy, in the baseline's chunks.
//
// Usage: gradwire-bench-grpc server|worker TRIAL

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <deque>
#include <iostream>
#include <optional>

#include "bench/flat_table.h"
#include "bench/workload.h"

namespace gradwire::bench {
namespace {

constexpr size_t kChunkFloats = (1 << 20) / sizeof(float);
constexpr size_t kChunksInFlight = 8;
constexpr size_t kBatchedBytes = 16 << 10;

struct StreamEnded : std::runtime_error {
  StreamEnded() : std::runtime_error("the stream has ended") {}
};

// The bytes must stay as they are until the peer has answered.
template <typename... Spans>
grpc::ByteBuffer Lend(Spans... spans) {
  const std::array<grpc::Slice, sizeof...(spans)> slices = {
      grpc::Slice(spans.data(), spans.size_bytes(), grpc::Slice::STATIC_SLICE)...};
  return {slices.data(), slices.size()};
}

grpc::ByteBuffer OneByte() { return Lend(std::span("", 1)); }

// A received message is in pieces of any size.
void CopyOut(const grpc::ByteBuffer& message, void* out) {
  std::vector<grpc::Slice> slices;
  (void)message.Dump(&slices);
  auto* next = static_cast<uint8_t*>(out);
  for (const grpc::Slice& slice : slices) next = std::copy(slice.begin(), slice.end(), next);
}

void AwaitQueue(grpc::CompletionQueue& queue) {
  void* tag = nullptr;
  bool ok = false;
  if (!queue.Next(&tag, &ok) || !ok) throw StreamEnded();
}

// Either end of the stream, which allows one read and one write at a time.
template <typename Stream>
class Messages {
 public:
  Messages(Stream& stream, grpc::CompletionQueue& queue) : stream_(stream), queue_(queue) {}

  void Send(grpc::ByteBuffer message) { unsent_.emplace_back().Swap(&message); }

  // The result is valid until the next call.
  grpc::ByteBuffer& Receive() {
    // Small writes are held back while there is something to read, and then leave together.
    bool hold = !unsent_.empty() && unsent_.back().Length() < kBatchedBytes;
    if (!hold) WriteNext();
    stream_.Read(&received_, &received_);
    for (;;) {
      if (!hold) WriteNext();
      void* tag = nullptr;
      bool ok = false;
      const auto until =
          hold ? gpr_inf_past(GPR_CLOCK_MONOTONIC) : gpr_inf_future(GPR_CLOCK_MONOTONIC);
      const auto next = queue_.AsyncNext(&tag, &ok, until);
      hold = false;
      if (next == grpc::CompletionQueue::TIMEOUT) continue;
      if (!ok) throw StreamEnded();
      if (tag == &received_) return received_;
      writing_ = false;
    }
  }

 private:
  void WriteNext() {
    if (writing_ || unsent_.empty()) return;
    grpc::WriteOptions options;
    if (unsent_.size() > 1 && unsent_.front().Length() < kBatchedBytes) options.set_buffer_hint();
    stream_.Write(unsent_.front(), options, &unsent_);
    unsent_.pop_front();
    writing_ = true;
  }

  Stream& stream_;
  grpc::CompletionQueue& queue_;
  std::deque<grpc::ByteBuffer> unsent_;
  grpc::ByteBuffer received_;
  bool writing_ = false;
};

using Requests = Messages<grpc::GenericServerAsyncReaderWriter>;

// Chunks come in order, so none says where it belongs. A request of one byte is a pull.
[[noreturn]] void ServeDense(Requests& requests, size_t size) {
  HugeArray<float> values(size);
  std::vector<float> addend(kChunkFloats);
  for (size_t offset = 0;; offset = offset + kChunkFloats < size ? offset + kChunkFloats : 0) {
    const std::span chunk(&values[offset], std::min(kChunkFloats, size - offset));
    const grpc::ByteBuffer& request = requests.Receive();
    if (request.Length() == 1) {
      requests.Send(Lend(chunk));
    } else {
      CopyOut(request, addend.data());
      AddFloats(chunk.data(), addend.data(), chunk.size());
      requests.Send(OneByte());
    }
  }
}

// Keys alone are a pull. A push is keys, gradients and one more byte.
[[noreturn]] void ServeSparse(Requests& requests, size_t size) {
  constexpr size_t kPushedRowBytes = sizeof(uint64_t) + kRowFloats * sizeof(float);
  FlatTable table(size);
  std::vector<uint64_t> words(kRowsPerFill * kPushedRowBytes / sizeof(uint64_t) + 1);
  for (;;) {
    const grpc::ByteBuffer& request = requests.Receive();
    CopyOut(request, words.data());
    if (request.Length() % 2 == 0) {
      requests.Send(Lend(table.Pull({words.data(), request.Length() / sizeof(uint64_t)})));
    } else {
      const size_t rows = request.Length() / kPushedRowBytes;
      table.Push({words.data(), rows}, &words[rows]);
      requests.Send(OneByte());
    }
  }
}

std::string AddressOf(const Trial& trial) { return "127.0.0.1:" + std::to_string(trial.port); }

// Both ends leave by _exit, since gRPC's destructors would wait for the stream.
[[noreturn]] void Serve(const Trial& trial) {
  grpc::AsyncGenericService service;
  grpc::ServerBuilder builder;
  builder.AddListeningPort(AddressOf(trial), grpc::InsecureServerCredentials());
  builder.RegisterAsyncGenericService(&service);
  builder.SetMaxReceiveMessageSize(-1);
  builder.AddChannelArgument(GRPC_ARG_MINIMAL_STACK, 1);
  const auto queue = builder.AddCompletionQueue();
  const auto server = builder.BuildAndStart();
  if (server == nullptr) _exit(1);  // gRPC has logged the cause.
  grpc::GenericServerContext context;
  grpc::GenericServerAsyncReaderWriter stream(&context);
  service.RequestCall(&context, &stream, queue.get(), queue.get(), &stream);
  Requests requests(stream, *queue);
  try {
    AwaitQueue(*queue);
    // A batched write that had to carry this would never complete.
    stream.SendInitialMetadata(&stream);
    AwaitQueue(*queue);
    if (trial.service == Service::kDense) ServeDense(requests, trial.size / sizeof(float));
    if (trial.service == Service::kSparse) ServeSparse(requests, trial.size);
    for (;;) requests.Send(requests.Receive());
  } catch (const StreamEnded&) {
    _exit(0);
  }
}

class GrpcClient final : public Client {
 public:
  explicit GrpcClient(const Trial& trial)
      : stub_(Connect(trial)),
        stream_(stub_.PrepareCall(&context_, "/bench/Stream", &queue_)),
        messages_(*stream_, queue_) {
    stream_->StartCall(&stream_);
    AwaitQueue(queue_);
  }

  void StartEcho(const Buffer& payload) override { messages_.Send(Lend(payload.bytes())); }

  std::span<const std::byte> FinishEcho() override {
    const grpc::ByteBuffer& reply = messages_.Receive();
    echo_.resize(reply.Length());
    CopyOut(reply, echo_.data());
    return echo_;
  }

  void PushDense(const Buffer& values) override {
    InChunks(values.as<float>(), Lend<std::span<float>>, [](auto&, auto) {});
  }

  void PullDense(std::span<float> out) override {
    InChunks(
        out, [](auto) { return OneByte(); },
        [](const grpc::ByteBuffer& reply, float* chunk) { CopyOut(reply, chunk); });
  }

  void PushRows(std::span<const uint64_t> keys, std::span<const float> gradients) override {
    messages_.Send(Lend(keys, gradients, std::span("", 1)));
    messages_.Receive();
  }

  void PullRows(std::span<const uint64_t> keys, std::span<float> out) override {
    messages_.Send(Lend(keys));
    CopyOut(messages_.Receive(), out.data());
  }

 private:
  static std::shared_ptr<grpc::Channel> Connect(const Trial& trial) {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    arguments.SetInt(GRPC_ARG_MINIMAL_STACK, 1);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
    auto channel = grpc::CreateCustomChannel("ipv4:" + AddressOf(trial),
                                             grpc::InsecureChannelCredentials(), arguments);
    if (!channel->WaitForConnected(std::chrono::system_clock::now() + std::chrono::minutes(1))) {
      throw std::runtime_error("cannot connect");
    }
    return channel;
  }

  template <typename Ask, typename Take>
  void InChunks(std::span<float> floats, Ask ask, Take take) {
    for (size_t asked = 0, taken = 0; taken < floats.size(); taken += kChunkFloats) {
      const size_t window_end = std::min(floats.size(), taken + kChunksInFlight * kChunkFloats);
      for (; asked < window_end; asked += kChunkFloats) {
        messages_.Send(ask(floats.subspan(asked, std::min(kChunkFloats, floats.size() - asked))));
      }
      take(messages_.Receive(), &floats[taken]);
    }
  }

  grpc::GenericStub stub_;
  grpc::ClientContext context_;
  grpc::CompletionQueue queue_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
  Messages<grpc::GenericClientAsyncReaderWriter> messages_;
  std::vector<std::byte> echo_;
};

[[noreturn]] void Call(const Trial& trial) {
  std::optional<GrpcClient> client;
  try {
    Work(client.emplace(trial), trial);
    _exit(0);
  } catch (const std::exception& error) {
    std::cerr << "gradwire-bench: grpc: " << error.what() << '\n';
    _exit(1);
  }
}

}  // namespace
}  // namespace gradwire::bench

int main(int argc, char** argv) {
  namespace bench = gradwire::bench;
  if (argc != 3) {
    std::cerr << "this is a part of `gradwire-bench --systems grpc`\n";
    return 2;
  }
  bench::KeepFreedMemory();
  (std::string_view(argv[1]) == "server" ? bench::Serve
                                         : bench::Call)(bench::TrialFromJson(argv[2]));
}
