#include "node/binding.h"

#include <sys/resource.h>

#include "base/text.h"

namespace gradwire::internal {

Result<Binding> ChooseBinding(const Config& config,
                              const std::optional<transport::SocketAddress>& scheduler) {
  Binding binding{config.bind_host, config.advertise_host};
  if (config.role == Role::kScheduler) binding.advertise_host = scheduler ? scheduler->host() : "";
  if (binding.advertise_host.empty() && scheduler) {
    const bool specific =
        !config.bind_host.empty() && config.bind_host != "0.0.0.0" && config.bind_host != "::";
    const auto source = transport::SourceAddressFor(*scheduler);
    GW_RETURN_IF_ERROR(source);
    binding.advertise_host = specific ? config.bind_host : source->host();
  }
  if (binding.bind_host.empty()) {
    const auto advertised = transport::Resolve({binding.advertise_host, 1});
    const bool local =
        advertised.ok() && advertised->loopback() && scheduler && scheduler->loopback();
    const bool ipv6 = advertised.ok() ? advertised->ipv6() : scheduler && scheduler->ipv6();
    binding.bind_host = local ? advertised->host() : ipv6 ? "::" : "0.0.0.0";
  }
  GW_RETURN_IF_ERROR(CheckMayBind(config, binding.bind_host));
  return binding;
}

Status CheckMayBind(const Config& config, const std::string& host) {
  const auto resolved = transport::Resolve({host, 1});
  GW_RETURN_IF_ERROR(resolved.status().WithContext("bind_host"));
  if (resolved->loopback() || !config.secret_file.empty() || config.insecure) return {};
  return Fail(
      Code::kFailedPrecondition, "refusing to listen on ", host,
      " without a secret, since anyone who can reach it could read or change the model. Set "
      "GRADWIRE_SECRET_FILE to a file from `gradwire secret` on every node, or set "
      "GRADWIRE_INSECURE=1 if the network is trusted");
}

Status CheckDescriptorLimit(const Config& config, int lanes) {
  // A connection that a node opens costs it four: the socket, and three mailboxes of ZeroMQ's.
  const int64_t peers = config.role == Role::kScheduler ? config.workers + config.servers
                        : config.role == Role::kServer  ? int64_t{lanes} * (config.workers + 6)
                                                        : 4 * config.servers;
  const auto needed = static_cast<rlim_t>(48 + peers);
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= needed) return {};
  return Fail(Code::kResourceExhausted, "this ", ToString(config.role), " needs at least ", needed,
              " file descriptors and may open ", limit.rlim_cur, "; raise `ulimit -n`");
}

}  // namespace gradwire::internal
