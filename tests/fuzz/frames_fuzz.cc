// What an endpoint may get from a caller, and from a peer that it has called. Each record is a
// frame.
#include "fuzz/records.h"
#include "rpc/scoped_call.h"
#include "sim/network.h"
#include "wire/codec.h"

namespace gradwire::fuzz {
namespace {

enum FrameFlag : uint8_t { kMoreFrames = 1, kFromCallee = 2, kLateFrame = 4 };
struct FramePrefix {
  uint32_t flags;
  uint32_t zeros;  // How many zeros follow the record's bytes, so a large piece is a short record.
};

// An endpoint that echoes and has made some calls, and a bare transport on the other side.
class Conversation final : sim::Process, net::Receiver {
 public:
  Conversation(sim::Simulation& simulation, sim::Network& network)
      : Process(simulation, "node", "node", {}),
        endpoint_(AddLoop(network.NewTransport("node", alive()))),
        peer_(network.NewTransport("peer", alive())) {
    Expect(endpoint_.loop().transport().Listen({"node", 1}, 0).ok());
    Expect(peer_->Listen({"peer", 1}, 0).ok());
    endpoint_.Handle(
        rpc::Method::Message,
        [this](const rpc::Origin& origin, rpc::Message request) {
          endpoint_.Reply(origin, std::move(request));
        },
        /*hold=*/true);
    for (const size_t size : {0, 5, 9000}) {
      calls_.emplace_back(
          endpoint_, rpc::Peer{"peer", {"peer", 1}},
          rpc::Message{.head = "echo", .payload = Buffer::Adopt(std::vector<char>(size))},
          std::chrono::seconds(5), [this](const Result<rpc::Message>&) { ++completed_; });
    }
    as_caller_ = peer_->Connect({"node", 1}, 0).value();
    Run(std::chrono::milliseconds(1));
  }

  void Send(const net::Frames& frames, uint32_t flags) {
    if ((flags & kLateFrame) != 0) Run(std::chrono::seconds(4));
    peer_->Send((flags & kFromCallee) != 0 ? as_callee_ : as_caller_, frames);
    Run(std::chrono::milliseconds(1));
  }

  // Returns whether the endpoint dropped no message.
  bool End() {
    endpoint_.Shutdown({Code::kCancelled, "the end"});
    Expect(completed_ == 3, completed_, " of three calls completed");
    return endpoint_.world().stats.dropped_messages.value() == 0;
  }

  std::vector<net::Frames> sent;  // What the endpoint has sent.

 private:
  void Run(Duration time) {
    simulation_.RunUntil([] { return false; }, time);
    peer_->Poll(*this);
  }
  void OnMessage(net::ConnectionId connection, const net::Frames& frames) override {
    if (connection != as_caller_) as_callee_ = connection;
    wire::ReadMessage message;
    Expect(wire::ReadFrames(frames, message).ok(), "the endpoint sent a malformed message");
    sent.push_back(frames);
  }
  void OnClosed(net::ConnectionId /*connection*/, const Status& /*cause*/) override {}

  rpc::Endpoint& endpoint_;
  const std::unique_ptr<net::Transport> peer_;
  net::ConnectionId as_caller_ = 0;
  net::ConnectionId as_callee_ = 0;
  int completed_ = 0;
  std::vector<rpc::ScopedCall> calls_;
};

// Such a payload's memory is reserved and never touched, which AddressSanitizer cannot do.
bool AnnouncesMuch(const net::Frames& frames) {
  const auto* header = wire::Verify<fb::Header>(frames[0].text());
  if (header == nullptr || header->entries() == nullptr || !wire::Aligned(header->entries())) {
    return false;
  }
  for (const fb::Entry* entry : *header->entries()) {
    const uint64_t bytes = entry->payload_bytes();
    if (bytes > 16 * limits::kMiB && bytes <= limits::kMessageBytes) return true;
  }
  return false;
}

bool RunFrames(std::string_view input) {
  sim::Simulation simulation(1);
  sim::Network network(simulation);
  Conversation conversation(simulation, network);
  net::Frames frames;
  for (std::string_view record : SplitRecords(input)) {
    const auto prefix = Take<FramePrefix>(record);
    frames.push_back(Buffer::Copy(std::string(record).append(prefix.zeros % (1 << 16), '\0')));
    std::ignore = wire::EntryOfNextFrame(frames);
    if ((prefix.flags & kMoreFrames) != 0) continue;
    if (!AnnouncesMuch(frames)) conversation.Send(frames, prefix.flags);
    frames.clear();
  }
  return conversation.End();
}

void AddFrames(const net::Frames& frames, uint32_t flags, Inputs& records) {
  for (const Buffer& frame : frames) {
    const bool large = frame.size() >= wire::kOwnFrameBytes;
    const FramePrefix prefix{&frame == &frames.back() ? flags : flags | kMoreFrames,
                             large ? static_cast<uint32_t>(frame.size()) : 0};
    records.push_back(BytesOf(prefix).append(large ? "" : frame.text()));
  }
}

Inputs FrameSeeds() {
  // The endpoint is sent its own requests, and then its own replies to them.
  sim::Simulation simulation(1);
  sim::Network network(simulation);
  Conversation conversation(simulation, network);
  Inputs echoed;
  for (const net::Frames& frames : std::exchange(conversation.sent, {})) {
    conversation.Send(frames, 0);
    AddFrames(frames, 0, echoed);
  }
  for (const net::Frames& frames : conversation.sent) AddFrames(frames, kFromCallee, echoed);

  // A payload in two pieces, with a ping, and then a reset.
  Inputs pieces;
  wire::FrameWriter writer;
  wire::Header header{.signal = fb::Signal::Ping, .job = 1, .sender_incarnation = 1};
  const auto finish = [&] {
    net::Frames frames;
    ++header.sequence;
    writer.Finish(header, frames);
    AddFrames(frames, 0, pieces);
  };
  for (const fb::EntryKind kind : {fb::EntryKind::Request, fb::EntryKind::More}) {
    writer.Add({1, 0, 8, 4, 0, 0, 1000, rpc::Method::Message, kind, 0, 1}, "", Buffer::Copy("half"),
               0);
    finish();
  }
  header.signal = fb::Signal::Reset;
  header.reason = {Code::kUnavailable, "why"};
  finish();
  return {JoinRecords(echoed), JoinRecords(pieces)};
}

const Target kFrames("frames", {RunFrames, FrameSeeds, /*records=*/true});

}  // namespace
}  // namespace gradwire::fuzz
