// What a peer may write on a direct link, and what it may say in the negotiation of a link.
#include <sys/socket.h>

#include <array>

#include "fuzz/records.h"
#include "net/link_transport.h"
#include "net/negotiator.h"
#include "net/tcp/direct_link.h"

namespace gradwire::fuzz {
namespace {

// It picks the memory for every other large frame, and writes the messages down as a link would.
struct Rewriter final : net::Receiver {
  void OnMessage(net::ConnectionId /*connection*/, const net::Frames& frames) override {
    stream += BytesOf(static_cast<uint32_t>(frames.size()));
    for (const Buffer& frame : frames) stream += BytesOf(static_cast<uint32_t>(frame.size()));
    for (const Buffer& frame : frames) stream += frame.text();
    places.clear();
  }
  std::span<std::byte> Place(net::ConnectionId /*connection*/, const net::Frames& /*earlier*/,
                             size_t bytes) override {
    Expect(bytes <= limits::kFrameBytes, "a frame is too large");
    if (++asked % 2 == 0) return {};
    return places.emplace_back(Buffer::Allocate(bytes)).bytes();
  }
  void OnClosed(net::ConnectionId /*connection*/, const Status& /*cause*/) override {}

  std::string stream;
  net::Frames places;
  int asked = 0;
};

// Each record arrives by itself. It starts with the number of zeros that follow its bytes.
bool RunStream(std::string_view input) {
  std::array<int, 2> ends{};
  Expect(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
  const Descriptor peer(ends[0]);
  net::DirectLink link{Descriptor(ends[1])};
  Rewriter receiver;
  std::string stream;
  auto progress = net::Link::Progress::kIdle;
  for (std::string_view record : SplitRecords(input)) {
    const auto zeros = Take<uint16_t>(record);
    const std::string bytes = std::string(record.substr(0, 1 << 15)).append(zeros, '\0');
    Expect(::send(peer.get(), bytes.data(), bytes.size(), 0) == std::ssize(bytes));
    stream += bytes;
    link.OnEvent(EPOLLIN);
    while (link.HasWork() && progress != net::Link::Progress::kMalformed)
      progress = link.Poll(1, receiver);
    if (progress == net::Link::Progress::kMalformed) break;
  }
  Expect(stream.starts_with(receiver.stream), "the messages differ from the stream");
  return stream == receiver.stream;
}

Inputs StreamSeeds() {
  const auto piece = [](uint16_t zeros, const std::string& bytes) {
    return BytesOf(zeros) + bytes;
  };
  const std::string small = BytesOf(std::array<uint32_t, 4>{3, 4, 0, 2}) + "headok";
  const std::string large = BytesOf(std::array<uint32_t, 4>{3, 4, 9000, 20'000}) + "head";
  return {JoinRecords({piece(0, small + small)}),
          JoinRecords({piece(0, small.substr(0, 6)), piece(0, small.substr(6)), piece(5000, large),
                       piece(24'000, ""), piece(0, small)})};
}

// A transport with no sockets. It knows no peer's address, so no link is ever dialled.
class Script final : public net::Sockets {
 public:
  Result<uint16_t> Listen(const Address& /*address*/, net::Audience /*audience*/) override {
    return uint16_t{1};
  }
  Result<net::ConnectionId> Connect(const Address& /*address*/,
                                    net::Audience /*audience*/) override {
    return net::ConnectionId{1};
  }
  bool Send(net::ConnectionId /*connection*/, const net::Frames& frames) override {
    passed += net::StepIn(frames) == nullptr ? 1 : 0;
    return true;
  }
  void Poll(net::Receiver& receiver) override { receiver.OnMessage(from, next); }
  void Close(net::ConnectionId /*connection*/) override {}
  void Shutdown() override {}
  void Probe(const Address& /*address*/, std::function<void(net::Reach)> /*done*/) override {}
  bool busy() const override { return false; }
  void Wait(Duration /*timeout*/) override {}
  void Wake() override {}
  std::optional<net::SocketAddress> PeerOf(net::ConnectionId /*connection*/) const override {
    return {};
  }
  bool IsInProcess(net::ConnectionId /*connection*/) const override { return false; }

  net::ConnectionId from = 0;
  net::Frames next;
  int passed = 0;  // How many ordinary messages have been sent.
};

// Each record is a message, after a word that picks its connection.
bool RunNegotiation(std::string_view input) {
  const SystemClock clock;
  Logger log(clock, "node", 0, [](const LogEvent&) {});
  auto owned = std::make_unique<Script>();
  Script& script = *owned;
  const auto transport = net::NewLinkTransport(std::move(owned), net::Poller::Create().value(),
                                               {DirectLinks::kAll}, /*share_memory=*/false, log);
  Expect(transport->Listen({"127.0.0.1", 0}, 7).ok() && transport->Connect({"peer", 1}, 7).ok());
  Rewriter receiver;
  for (std::string_view record : SplitRecords(input)) {
    const uint64_t pick = Take<uint64_t>(record) % 3;
    script.from = pick == 0 ? 1 : net::kAccepted | pick;
    script.next = {Buffer::Copy(record)};
    transport->Poll(receiver);
    const int before = script.passed;
    transport->Send(script.from, {Buffer()});
    Expect(script.passed == before + 1, "a connection left ZeroMQ with no link to go to");
  }
  return receiver.stream.empty();
}

Inputs NegotiationSeeds() {
  using enum fb::LinkStep;
  const auto say = [](uint64_t pick, const fb::NegotiationT& step) {
    return BytesOf(pick).append(net::StepMessage(step).at(0).text());
  };
  const fb::NegotiationT offer{
      .step = Offer, .memory_version = 1, .direct = fb::DirectFor::Everything};
  const fb::NegotiationT direct{
      .step = Direct, .port = 1, .ticket = std::vector<uint8_t>(net::kTicketBytes)};
  return {JoinRecords(
              {say(1, offer), say(2, offer), say(1, {.step = Switch}), say(2, {.step = Decline})}),
          JoinRecords({say(0, direct), say(0, {.step = Ping})}),
          JoinRecords({say(0, {.step = Decline, .cause = "why"})})};
}

const Target kStream("direct", {RunStream, StreamSeeds, /*records=*/true});
const Target kNegotiation("negotiation", {RunNegotiation, NegotiationSeeds, /*records=*/true});

}  // namespace
}  // namespace gradwire::fuzz
