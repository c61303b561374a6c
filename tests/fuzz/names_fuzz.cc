// Names of nodes and tasks, addresses, and Slurm's lists of hosts.
#include "base/address.h"
#include "fuzz/target.h"
#include "gradwire/channel.h"
#include "settings/task_launcher.h"

namespace gradwire::fuzz {
namespace {

template <typename Name>
bool ParsesAndPrintsBack(std::string_view text) {
  const Result<Name> name = Name::Parse(text);
  if (name.ok()) Expect(Name::Parse(name->ToString()).value() == *name, name->ToString());
  return name.ok();
}

bool RunName(std::string_view text) {
  return ParsesAndPrintsBack<NodeId>(text) || ParsesAndPrintsBack<TaskName>(text) ||
         ParsesAndPrintsBack<Address>(text);
}

Inputs NameSeeds() {
  return {"scheduler",      "worker/12",          "/job:ps/replica:0/task:3",
          "server/0",       "host-1.lan:7000",    "/task:01/job:é/device:CPU:0",
          "[fe80::1%lo]:1", "/job:a/task:0/gpu:1"};
}

bool RunHostList(std::string_view list) {
  const auto host = FirstHost(list);
  if (host.ok()) Expect(Address::Parse(*host + ":1").ok(), *host);
  return host.ok();
}

Inputs HostListSeeds() { return {"node[001,007-015],host2", "a", "rack[1-2]n[03-04].lan,b[1]"}; }

const Target kNames("names", {RunName, NameSeeds});
const Target kHostLists("hosts", {RunHostList, HostListSeeds});

}  // namespace
}  // namespace gradwire::fuzz
