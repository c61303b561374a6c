// Serves one task of a fixed list on the address that its argument gives, and calls it by name.
#include <gradwire/gradwire.h>

#include <iostream>

namespace gw = gradwire;

void Echo(const gw::Request& request) { request.Reply(request.payload()); }

int main(int argc, char** argv) try {
  const std::string address = argc > 1 ? argv[1] : "127.0.0.1:7000";

  gw::ChannelSpec spec;
  spec.AddHostPortsJob("ps", {address, "[fd00::2]:7000"}).ThrowIfError();
  spec.AddHostPortsJob("worker", {{3, "node3:7000"}}).ThrowIfError();  // Sparse: only task 3.

  // On the task that serves:
  const auto server = gw::TaskServer::Start(spec, "/job:ps/task:0", {{"echo", Echo}}).value();

  // On any caller:
  const auto cache = gw::ChannelCache::Create(spec).value();
  const auto channel = cache->FindWorkerChannel("/job:ps/task:0").value();
  const gw::Buffer reply = channel->SendMessageSync("echo", gw::Buffer::Copy("hello")).value();

  std::cout << reply.text() << '\n';
  for (const std::string& task : cache->ListWorkers()) std::cout << task << '\n';
  return 0;
} catch (const gw::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
