#include "system/binding.h"

#include <sys/resource.h>

#include <algorithm>

#include "base/text.h"

namespace gradwire::internal {
namespace {

bool MayLeaveLoopback(const Config& config) {
  return !config.secret_file.empty() || config.insecure;
}

// Debian and Ubuntu give a host's own name the address 127.0.1.1. Other hosts use another one.
bool IsLoopbackOnlyHere(const Address& address, const net::SocketAddress& resolved) {
  return resolved.loopback() && !net::FromDigits(address) &&
         address.host.find("localhost") == std::string::npos &&
         address.host.find("loopback") == std::string::npos;
}

// Returns the host as a numeric address, if the node may listen there.
Result<std::string> CheckMayBind(const Config& config, const std::string& host) {
  GW_ASSIGN(const auto resolved, WithContext(net::Resolve({host, 1}), "bind_host"));
  if (resolved.loopback() || MayLeaveLoopback(config)) return resolved.host();
  return Fail(
      Code::kFailedPrecondition, "refusing to listen on ", host,
      " without a secret, since anyone who can reach it could read or change the model. Set "
      "GRADWIRE_SECRET_FILE to a file from `gradwire secret` on every node, or set "
      "GRADWIRE_INSECURE=1 if the network is trusted");
}

// `links` is 1 if each connection for tables has a direct link, and otherwise 0.
int64_t DescriptorsNeeded(const Config& config, int lanes, int links) {
  // A connection that a node opens costs it four: the socket, and three mailboxes of ZeroMQ's. One
  // that it accepts costs one, and so does a probe, which the scheduler sends to all at once.
  const int64_t opened = 4 + links;
  const int64_t accepted = 1 + links;
  constexpr int64_t kLoop = 6;
  int64_t needed = 48;
  if (config.role == Role::kScheduler) {
    needed += 2 * (int64_t{config.workers} + config.servers);
  } else if (config.role == Role::kWorker) {
    needed += opened * std::min<int64_t>(lanes, int64_t{config.partitions} * config.server_groups);
  } else {
    // Each of its partitions may have its other copies on lanes of their own, in both directions.
    const int64_t led =
        int64_t{config.partitions} * config.server_groups / std::max(config.servers, 1) + 1;
    const int64_t streams =
        std::min(led * (config.replicas - 1), int64_t{lanes} * lanes * (config.servers - 1));
    needed += lanes * (accepted * config.workers + kLoop) + (opened + accepted) * streams;
  }
  return needed;
}

}  // namespace

Result<Binding> ChooseBinding(const Config& config,
                              const std::optional<net::SocketAddress>& scheduler) {
  const Address named = Address::Parse(config.scheduler).value();
  const bool by_name =
      scheduler && MayLeaveLoopback(config) && IsLoopbackOnlyHere(named, *scheduler);
  Binding binding{config.bind_host, config.advertise_host};
  if (config.role == Role::kScheduler) binding.advertise_host = scheduler ? scheduler->host() : "";
  if (binding.advertise_host.empty() && scheduler) {
    const bool specific =
        !config.bind_host.empty() && config.bind_host != "0.0.0.0" && config.bind_host != "::";
    GW_ASSIGN(const auto source, net::SourceAddressFor(*scheduler));
    binding.advertise_host = specific ? config.bind_host : by_name ? named.host : source.host();
  }
  if (binding.bind_host.empty()) {
    const auto advertised = net::Resolve({binding.advertise_host, 1});
    const bool local =
        advertised.ok() && advertised->loopback() && scheduler && scheduler->loopback() && !by_name;
    const bool ipv6 = advertised.ok() ? advertised->ipv6() : scheduler && scheduler->ipv6();
    binding.bind_host = local ? advertised->host() : ipv6 ? "::" : "0.0.0.0";
  }
  GW_ASSIGN(binding.bind_host, CheckMayBind(config, binding.bind_host));
  return binding;
}

Status CheckDescriptorLimit(const Config& config, int lanes) {
  const int64_t needed = DescriptorsNeeded(config, lanes, 0);
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= static_cast<rlim_t>(needed))
    return {};
  return Fail(
      Code::kResourceExhausted, "this ", ToString(config.role), " needs at least ", needed,
      " file descriptors and may open ", limit.rlim_cur, "; run `ulimit -n ", 2 * needed,
      "` before starting it",
      limit.rlim_max >= static_cast<rlim_t>(2 * needed)
          ? ""
          : ", after raising the hard limit (LimitNOFILE in systemd, --ulimit nofile in Docker)");
}

DirectLinks UsableDirectLinks(const Config& config, int lanes, Logger& log) {
  if (config.role == Role::kScheduler || config.encrypt ||
      config.direct_links == DirectLinks::kNone)
    return DirectLinks::kNone;
  // A worker does not know yet how many lanes the servers have.
  const int counted = lanes > 0 ? lanes : config.servers * (config.lanes > 0 ? config.lanes : 8);
  const int64_t needed = DescriptorsNeeded(config, counted, 1);
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= static_cast<rlim_t>(needed))
    return config.direct_links;
  log.Once(LogLevel::kWarning, "no_direct_link",
           {{"cause", StrCat("this process may open only ", limit.rlim_cur,
                             " file descriptors, so traffic stays on ZeroMQ, which is slower; run "
                             "`ulimit -n ",
                             2 * needed, "` before starting it")}});
  return DirectLinks::kNone;
}

}  // namespace gradwire::internal
