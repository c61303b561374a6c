#include "gradwire/config.h"

#include <algorithm>

#include "base/limits.h"
#include "base/text.h"
#include "gradwire/topology.h"
#include "settings/setting.h"
#include "settings/settings.h"
#include "settings/values.h"

namespace gradwire {

Result<Config> Config::FromEnvironment(const std::map<std::string, std::string>& overrides) {
  GW_ASSIGN(const auto settings, ResolveSettings(overrides, ProcessEnvironment()));
  return settings.config();
}

Status Config::Validate() const {
  // A value set in code must be one that could have been typed.
  Settings typed{*this};
  for (const Setting* setting : AllSettings()) {
    const std::string value = setting->Print(typed);
    if (!value.empty() && !setting->Parse(value, typed)) {
      return Invalid(setting->name, " takes ", setting->Takes(), ", not ", Excerpt(value));
    }
  }
  GW_RETURN_IF_ERROR(ResolveFolders(typed));
  if (job.empty() || std::max({job.size(), launch.size(), node_id.size()}) > limits::kNameBytes) {
    return Invalid("job takes 1 to ", limits::kNameBytes,
                   " bytes, and launch and node_id at most as many");
  }
  if (encrypt && secret_file.empty()) {
    return Invalid("encrypt needs secret_file; `gradwire secret FILE` writes one");
  }
  if (checkpoint_interval > Duration::zero() && checkpoint_dir.empty()) {
    return Invalid("checkpoint_interval needs checkpoint_dir");
  }
  if (role == Role::kServer && port + lanes > 65535) {
    return Invalid("port ", port, " leaves no room for ", lanes,
                   " lanes, which take the ports after it");
  }
  GW_ASSIGN(const auto topology, Topology::FromConfig(*this));
  if (process && *process >= topology.num_processes()) {
    return Invalid("process is ", *process, ", but the topology has ", topology.num_processes(),
                   " processes, counted from 0");
  }
  return {};
}

}  // namespace gradwire
