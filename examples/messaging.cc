// Calls a named handler on one server and on all, in a cluster inside this process.
#include <gradwire/gradwire.h>

#include <iostream>

using gradwire::Buffer;
using gradwire::Node;
using gradwire::Role;

void AddHandler(Node& node) {
  node.Handle("greet", [&node](const gradwire::Request& request) {
    const std::string name(request.payload().text());
    request.Reply(Buffer::Copy(node.id().ToString() + " greets " + name));
  });
}

// Result::value() throws gradwire::Error for a call that failed.
int main() try {
  const auto cluster = gradwire::LocalCluster::Start({.servers = 2}, AddHandler).value();
  Node& worker = cluster->worker();

  const Buffer one =
      worker.SendMessageSync({Role::kServer, 1}, "greet", Buffer::Copy("you")).value();
  std::cout << one.text() << '\n';

  // The replies come in the order of the targets.
  const gradwire::RequestId id = worker.BroadcastAsync(Role::kServer, "greet", Buffer::Copy("all"));
  for (const Buffer& reply : worker.Wait(id).value()) std::cout << reply.text() << '\n';

  // A failure names the peer and the cause.
  const auto unknown = worker.SendMessageSync({Role::kServer, 0}, "wave", {});
  std::cout << unknown.status().ToString() << '\n';

  cluster->Finish().ThrowIfError();
  return 0;
} catch (const gradwire::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
