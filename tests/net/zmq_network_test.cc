// What libzmq does by default, and must not do here.
#include "net/zmq/zmq_network.h"

#include <gtest/gtest.h>
#include <malloc.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "base/limits.h"

namespace gradwire::net {
namespace {

TEST(ZmqNetworkTest, SocketsAreBoundedAndLeaveTheHarmfulOptionsAlone) {
  ZmqNetwork network({});
  for (const auto type : {zmq::socket_type::dealer, zmq::socket_type::router}) {
    const zmq::socket_t socket = network.NewSocket(type, kControl);
    EXPECT_EQ(socket.get(zmq::sockopt::heartbeat_ivl), 0);  // It aborts on a full pipe.
    EXPECT_EQ(socket.get(zmq::sockopt::immediate), 0);      // These two lose replies at a close.
    EXPECT_GT(socket.get(zmq::sockopt::reconnect_ivl), 0);
    EXPECT_EQ(socket.get(zmq::sockopt::routing_id), "");  // A reused one is ignored.
    EXPECT_EQ(socket.get(zmq::sockopt::tcp_keepalive), 1);
    EXPECT_EQ(socket.get(zmq::sockopt::maxmsgsize), limits::kFrameBytes);
    EXPECT_GE(socket.get(zmq::sockopt::linger), 0);
    if (type == zmq::socket_type::dealer) continue;
    EXPECT_GT(socket.get(zmq::sockopt::backlog), 100);
  }
  EXPECT_GT(network.context().get(zmq::ctxopt::max_sockets), 1023);
}

// glibc gives a block of this size a mapping of its own until its thresholds have been raised.
// The block is not freed, since that would raise them.
bool MapsALargeBlock() {
  const size_t before = ::mallinfo2().hblks;
  [[maybe_unused]] void* volatile block = std::malloc(limits::kMiB);
  return ::mallinfo2().hblks > before;
}

TEST(ZmqNetworkDeathTest, CreatingANetworkLeavesMallocsThresholdsAlone) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer replaces malloc";
#endif
  // This style runs the statement in a new process, where no other test has moved the thresholds.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto create_network = [] {
    if (!MapsALargeBlock()) std::_Exit(0);  // Another malloc is in use, or this one was tuned.
    const auto network = Network::Create({});
    std::_Exit(network.ok() && MapsALargeBlock() ? 0 : 1);
  };
  EXPECT_EXIT(create_network(), testing::ExitedWithCode(0), "");
}

// Interrupts every thread, as a profiler's timer would.
void SignalEveryThread(int times) {
  const auto earlier = std::signal(SIGUSR2, [](int) {});
  for (int round = 0; round < times; ++round) {
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task"))
      ::tgkill(::getpid(), std::stoi(task.path().filename()), SIGUSR2);
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
  std::signal(SIGUSR2, SIG_IGN);  // Drops those that are pending.
  std::signal(SIGUSR2, earlier);
}

TEST(ZmqNetworkTest, SignalsFailNeitherListeningNorConnecting) {
  const NetworkOptions options{.secret = Secret("the secret of this job"), .share_memory = false};
  SystemClock clock;
  Logger log(clock, "test", 0, [](const LogEvent&) {});
  std::atomic<bool> signalled = false;
  const std::jthread signaller([&] {
    SignalEveryThread(5000);
    signalled = true;
  });
  while (!signalled) {
    const auto network = Network::Create(options);
    ASSERT_EQ(network.status().ToString(), "ok");
    const auto transport = (*network)->NewTransport(log).value();
    const auto port = transport->Listen({"127.0.0.1", 0}, kControl);
    ASSERT_EQ(port.status().ToString(), "ok");
    ASSERT_EQ(transport->Connect({"127.0.0.1", *port}, kControl).status().ToString(), "ok");
  }
}

TEST(ZmqNetworkTest, KnowingTheListenersPublicKeyIsNotEnoughEvenAfterManySignals) {
  const Secret secret("the secret of this job");
  ZmqNetwork network({.secret = secret});
  zmq::socket_t listener = network.NewSocket(zmq::socket_type::router, kControl);
  listener.bind("tcp://127.0.0.1:*");
  SignalEveryThread(2000);

  const auto handshake_with = [&](const Secret::KeyPair& keys) {
    zmq::socket_t caller = network.NewSocket(zmq::socket_type::dealer, kControl);
    zmq_setsockopt(caller.handle(), ZMQ_CURVE_PUBLICKEY, keys.public_key.data(), 32);
    zmq_setsockopt(caller.handle(), ZMQ_CURVE_SECRETKEY, keys.secret_key.data(), 32);
    const std::string name = network.NewInprocName();
    zmq_socket_monitor(caller.handle(), name.c_str(),
                       ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_DISCONNECTED);
    zmq::socket_t monitor(network.context(), zmq::socket_type::pair);
    monitor.connect(name);
    caller.connect(listener.get(zmq::sockopt::last_endpoint));
    uint16_t event = 0;
    EXPECT_GT(zmq_recv(monitor.handle(), &event, sizeof event, 0), 0);
    zmq_socket_monitor(caller.handle(), nullptr, 0);
    return event;
  };
  EXPECT_EQ(handshake_with(secret.caller()), ZMQ_EVENT_HANDSHAKE_SUCCEEDED);
  EXPECT_EQ(handshake_with(Secret("the secret of another job").caller()), ZMQ_EVENT_DISCONNECTED);
}

}  // namespace
}  // namespace gradwire::net
