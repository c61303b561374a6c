#include <initializer_list>
#include <utility>

#include "base/text.h"
#include "settings/launchers.h"
#include "settings/values.h"

namespace gradwire {
namespace {

// Each of `pairs` names a setting and the variable that gives it.
Status OfferVariables(const Environment& environment, Settings& settings,
                      std::initializer_list<std::pair<std::string_view, std::string_view>> pairs) {
  for (const auto& [name, variable] : pairs) {
    GW_RETURN_IF_ERROR(settings.Offer(name, ValueOf(environment, variable), variable));
  }
  return {};
}

Status OfferScheduler(const Environment& environment, Settings& settings,
                      std::string_view host_variable, std::string_view port_variable) {
  if (settings.Given("scheduler")) return {};
  const std::string_view host = ValueOf(environment, host_variable);
  const std::string_view port = ValueOf(environment, port_variable);
  if (host.empty() || port.empty()) {
    return Invalid(host.empty() ? host_variable : port_variable, " is not set; ", host_variable,
                   " and ", port_variable, " say where the scheduler listens");
  }
  const bool bare_ipv6 = host.find(':') != std::string_view::npos && !host.starts_with('[');
  return settings.Offer("scheduler",
                        bare_ipv6 ? StrCat("[", host, "]:", port) : StrCat(host, ":", port),
                        StrCat(host_variable, " and ", port_variable));
}

}  // namespace

std::string_view ValueOf(const Environment& environment, std::string_view name) {
  const auto found = environment.find(name);
  return found == environment.end() ? "" : Trimmed(found->second);
}

Result<bool> OfferMindSpore(const Environment& environment, Settings& settings) {
  const std::string word = AsciiUpper(ValueOf(environment, "MS_ROLE"));
  if (word.empty()) return false;
  Role role = Role::kWorker;
  if (word == "MS_SCHED") {
    role = Role::kScheduler;
  } else if (word == "MS_PSERVER" || word == "MS_SERVER") {
    role = Role::kServer;
  } else if (word != "MS_WORKER") {
    return Invalid("MS_ROLE takes MS_SCHED, MS_WORKER, MS_PSERVER or MS_SERVER, not ",
                   Excerpt(word));
  }
  GW_RETURN_IF_ERROR(settings.Offer("role", ToString(role), "MS_ROLE"));
  GW_RETURN_IF_ERROR(OfferScheduler(environment, settings, "MS_SCHED_HOST", "MS_SCHED_PORT"));
  GW_RETURN_IF_ERROR(OfferVariables(environment, settings,
                                    {{"workers", "MS_WORKER_NUM"},
                                     {"servers", "MS_SERVER_NUM"},
                                     {"advertise_host", "MS_WORKER_IP"},
                                     {"start_timeout", "MS_TOPO_TIMEOUT"},
                                     {"heartbeat_timeout", "MS_NODE_TIMEOUT"}}));
  if (settings.role == role && role != Role::kScheduler) {
    const std::string_view id = ValueOf(environment, "MS_NODE_ID");
    // Ids are unique over all roles, so those of one role need not be its ranks. The scheduler
    // gives the ranks that are left to the higher numbers, in order.
    const int count = role == Role::kWorker ? settings.workers : settings.servers;
    const bool counted = settings.Given(StrCat(ToString(role), "s"));
    const std::optional<int> number = ParseInteger(id);
    const bool is_rank = number && (*number < count || !counted);
    GW_RETURN_IF_ERROR(settings.Offer(is_rank ? "rank" : "node_id", id, "MS_NODE_ID"));
  }

  const std::string_view recovery = ValueOf(environment, "MS_ENABLE_RECOVERY");
  const std::optional<bool> recovers = recovery.empty() ? false : ParseBoolean(recovery);
  if (!recovers) return Invalid("MS_ENABLE_RECOVERY takes 1 or 0, not ", Excerpt(recovery));
  if (*recovers) {
    GW_RETURN_IF_ERROR(settings.Offer("on_worker_loss", "wait", "MS_ENABLE_RECOVERY"));
    GW_RETURN_IF_ERROR(
        OfferVariables(environment, settings, {{"recovery_path", "MS_RECOVERY_PATH"}}));
  }
  return true;
}

Status OfferNoMindSporeServers(const Environment& environment, Settings& settings) {
  if (ValueOf(environment, "MS_ROLE").empty() || settings.Given("servers")) return {};
  if (settings.role == Role::kServer) {
    return Invalid(
        "this is a server, but without MS_SERVER_NUM the job has none; set it on every node");
  }
  return settings.Offer("servers", "0", "no MS_SERVER_NUM");
}

Result<bool> OfferDmlc(const Environment& environment, Settings& settings) {
  const std::string word = AsciiLower(ValueOf(environment, "DMLC_ROLE"));
  if (word.empty()) return false;
  GW_RETURN_IF_ERROR(settings.Offer("role", word, "DMLC_ROLE"));
  GW_RETURN_IF_ERROR(
      OfferScheduler(environment, settings, "DMLC_PS_ROOT_URI", "DMLC_PS_ROOT_PORT"));
  GW_RETURN_IF_ERROR(OfferVariables(environment, settings,
                                    {{"workers", "DMLC_NUM_WORKER"},
                                     {"servers", "DMLC_NUM_SERVER"},
                                     {"advertise_host", "DMLC_NODE_HOST"},
                                     {"interface", "DMLC_INTERFACE"}}));
  if (settings.role == Role::kWorker && word == "worker") {
    GW_RETURN_IF_ERROR(OfferVariables(environment, settings, {{"rank", "DMLC_WORKER_ID"}}));
  }
  return true;
}

}  // namespace gradwire
