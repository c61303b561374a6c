#include "settings/settings.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <unistd.h>

#include <array>
#include <memory>
#include <set>

#include "base/path.h"
#include "base/text.h"
#include "gradwire/topology.h"
#include "settings/launchers.h"
#include "settings/placement.h"
#include "settings/setting.h"
#include "settings/values.h"

namespace gradwire {
namespace {

constexpr std::string_view kVariablePrefix = "GRADWIRE_";
constexpr std::string_view kFileVariable = "GRADWIRE_CONFIG";
constexpr const char* kFileOverride = "config";

// Kubernetes gives each pod variables for every Service, which may be called gradwire or
// gradwire-http: NAME_SERVICE_HOST, NAME_PORT=tcp://..., NAME_PORT_80_TCP and more.
bool DescribesService(std::string_view variable, std::string_view value) {
  return variable.find("_SERVICE_") != std::string::npos ||
         variable.find("_PORT_") != std::string::npos ||
         (variable.ends_with("_PORT") && value.find("://") != std::string::npos);
}

Status OfferOwnVariables(const Environment& environment, Settings& settings) {
  for (const auto& [variable, value] : environment) {
    if (!variable.starts_with(kVariablePrefix) || variable == kFileVariable) continue;
    if (DescribesService(variable, value)) continue;
    const std::string name = AsciiLower(variable.substr(kVariablePrefix.size(), 64));
    const Setting& nearest = NearestSetting(name);
    const int edits = EditDistance(name, nearest.name);
    if (edits == 0) {
      GW_RETURN_IF_ERROR(settings.Offer(name, value, variable));
      continue;
    }
    // Scripts have variables of their own with this prefix, so only a near miss is an error.
    const std::string advice =
        StrCat(variable, " is no setting; did you mean ", nearest.Variable(), "?");
    if (edits <= (name.size() < 8 ? 1 : 2)) return Invalid(advice);
    settings.notes.push_back(advice);
  }
  // To MindSpore, GLOG_v is the lowest severity to log, and is 2 for warnings.
  if (!ValueOf(environment, "MS_ROLE").empty()) return {};
  // glog takes a negative level, and ignores one that is not a number.
  const int level = ParseInteger(ValueOf(environment, "GLOG_v")).value_or(0);
  return level > 0 ? settings.Offer("verbosity", StrCat(level), "GLOG_v") : Status();
}

Status OfferAll(const Overrides& values, std::string_view source, Settings& settings) {
  for (const auto& [name, value] : values) GW_RETURN_IF_ERROR(settings.Offer(name, value, source));
  return {};
}

// Whether a launcher that gives roles describes this process.
Result<bool> OfferRoleLauncher(const Environment& environment, Settings& settings) {
  for (const auto offer : {OfferMindSpore, OfferDmlc, OfferTfConfig}) {
    auto found = offer(environment, settings);
    if (!found.ok() || *found) return found;
  }
  return false;
}

// A role's count follows from its groups and their size, and must agree with them.
Status OfferGroupTotal(Role role, int groups, int per_group, const int& total, Settings& settings) {
  const std::string name = StrCat(ToString(role), "s");
  const std::string groups_name = StrCat(ToString(role), "_groups");
  if (per_group == 0) return {};
  const int64_t product = int64_t{groups} * per_group;
  const std::string formula = StrCat(groups_name, " times ", name, "_per_group");
  GW_RETURN_IF_ERROR(settings.Offer(name, StrCat(product), formula));
  if (total == product) return {};
  return Invalid(name, " is ", total, " (from ", settings.sources[name], "), but ", formula, " is ",
                 product, "; give one or the other");
}

// The address of the network interface `name`, in the preferred family if it has such an address.
Result<std::string> InterfaceAddress(std::string_view name, bool prefer_ipv6) {
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0)
    return Fail(Code::kIoError, "cannot list interfaces: ", ErrnoText());
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, ::freeifaddrs);

  std::set<std::string> usable;
  std::string other_family;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr) continue;
    const bool ipv6 = entry->ifa_addr->sa_family == AF_INET6;
    std::array<char, NI_MAXHOST> text{};
    if (::getnameinfo(entry->ifa_addr, ipv6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in),
                      text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0) {
      continue;
    }
    std::string host = text.data();
    // A link-local address carries a zone that means nothing on another host.
    if (host.find('%') != std::string::npos) continue;
    usable.insert(entry->ifa_name);
    if (name != entry->ifa_name) continue;
    if (ipv6 == prefer_ipv6) return host;
    if (other_family.empty()) other_family = host;
  }
  if (!other_family.empty()) return other_family;
  return Invalid("this host has no interface ", Excerpt(name), " with an address; it has ",
                 Join(usable));
}

// Fills in what follows from the settings that were given.
Status Derive(Settings& settings) {
  if (settings.worker_groups > 1) {
    GW_RETURN_IF_ERROR(settings.Offer("workers", StrCat(settings.worker_groups), "worker_groups"));
  }
  if (settings.server_groups > 1) {
    GW_RETURN_IF_ERROR(settings.Offer("servers", StrCat(settings.server_groups), "server_groups"));
  }
  if (!settings.interface.empty() && !settings.Given("advertise_host")) {
    const auto host = InterfaceAddress(settings.interface, settings.scheduler.starts_with('['));
    GW_RETURN_IF_ERROR(host.status().WithContext(settings.sources["interface"]));
    GW_RETURN_IF_ERROR(settings.Offer("advertise_host", *host, "interface"));
  }
  GW_ASSIGN(const auto topology, Topology::FromConfig(settings));
  GW_RETURN_IF_ERROR(settings.Offer("checkpoint_dir", topology.checkpoint_folder(), "workspace"));
  if (!settings.process) return {};

  // A program that makes one node of the Config becomes the process's first member.
  GW_ASSIGN(const auto nodes, NodesOfProcess(settings));
  const std::string source = settings.sources["process"];
  GW_RETURN_IF_ERROR(settings.Offer("role", ToString(nodes.front().role), source));
  return settings.Offer("rank", StrCat(nodes.front().rank.value_or(0)), source);
}

}  // namespace

Environment ProcessEnvironment() {
  Environment environment;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (equals == std::string_view::npos) continue;
    environment.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return environment;
}

Status Settings::Offer(std::string_view name, std::string_view value, std::string_view source) {
  GW_ASSIGN(const Setting* found, WithContext(FindSetting(name), source));
  const Setting& setting = *found;
  if (Given(setting.name) || Trimmed(value).empty()) return {};
  if (!setting.Parse(value, *this)) {
    return Invalid(source, ": ", setting.name, " takes ", setting.Takes(), ", not ",
                   Excerpt(value));
  }
  sources.emplace(setting.name, source);
  return {};
}

Status ResolveFolders(Config& config) {
  for (const auto& [name, path] :
       {std::pair("workspace", &config.workspace),
        std::pair("checkpoint_dir", &config.checkpoint_dir),
        std::pair("recovery_path", &config.recovery_path), std::pair("log_dir", &config.log_dir)}) {
    if (path->empty()) continue;
    GW_ASSIGN(*path, WithContext(ResolveFolder(*path), name));
  }
  return {};
}

Result<Settings> ResolveSettings(const Overrides& overrides, const Environment& environment,
                                 const Overrides& defaults) {
  Settings settings;
  std::string file(ValueOf(environment, kFileVariable));
  for (const auto& [name, value] : overrides) {
    if (name == kFileOverride) {
      file = value;
    } else {
      GW_RETURN_IF_ERROR(settings.Offer(name, value, "flag or code"));
    }
  }
  GW_RETURN_IF_ERROR(OfferOwnVariables(environment, settings));

  // A process that was given its role and its scheduler ignores the variables of launchers.
  const bool told =
      settings.Given("scheduler") && (settings.Given("role") || settings.Given("process"));
  GW_ASSIGN(const bool placed, told ? true : OfferRoleLauncher(environment, settings));

  GW_ASSIGN(const auto in_file, file.empty() ? Overrides() : ReadSettingsFile(file));
  GW_RETURN_IF_ERROR(OfferAll(in_file, "file " + file, settings));
  GW_RETURN_IF_ERROR(OfferAll(defaults, "default", settings));
  GW_RETURN_IF_ERROR(OfferGroupTotal(Role::kWorker, settings.worker_groups,
                                     settings.workers_per_group, settings.workers, settings));
  GW_RETURN_IF_ERROR(OfferGroupTotal(Role::kServer, settings.server_groups,
                                     settings.servers_per_group, settings.servers, settings));
  if (!told) GW_RETURN_IF_ERROR(OfferNoMindSporeServers(environment, settings));
  if (!placed) GW_RETURN_IF_ERROR(OfferTask(environment, settings));
  GW_RETURN_IF_ERROR(ResolveFolders(settings));
  GW_RETURN_IF_ERROR(Derive(settings));
  GW_RETURN_IF_ERROR(settings.Validate());
  return settings;
}

Overrides ChangedSettings(const Config& config) {
  const Settings settings{config};
  const Settings defaults;
  Overrides changed;
  for (const Setting* setting : AllSettings()) {
    std::string value = setting->Print(settings);
    if (value != setting->Print(defaults)) changed.emplace(setting->name, std::move(value));
  }
  return changed;
}

Environment WithSettings(Environment environment, const Config& config) {
  Overrides values = ChangedSettings(config);
  // With a role and a scheduler, the process ignores its launcher.
  if (!config.scheduler.empty()) values.emplace("role", ToString(config.role));
  environment.erase(std::string(kFileVariable));
  for (const Setting* setting : AllSettings()) {
    environment.erase(setting->Variable());
    const auto value = values.find(std::string(setting->name));
    if (value != values.end()) environment.emplace(setting->Variable(), value->second);
  }
  return environment;
}

}  // namespace gradwire
