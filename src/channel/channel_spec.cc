#include <algorithm>
#include <climits>

#include "base/address.h"
#include "base/limits.h"
#include "base/text.h"
#include "gradwire/channel.h"
#include "settings/values.h"

namespace gradwire {
namespace {

bool IsJobName(std::string_view name) {
  return !name.empty() && name.size() <= limits::kNameBytes &&
         std::ranges::none_of(name,
                              [](unsigned char c) { return c == '/' || c < ' ' || c == 0x7f; });
}

}  // namespace

Result<TaskName> TaskName::Parse(std::string_view name) {
  const auto refuse = [name] {
    return Fail(Code::kInvalidArgument, Excerpt(name),
                " is not a task's name; write /job:NAME/task:N");
  };
  if (!name.starts_with('/')) return refuse();
  std::map<std::string, std::string_view> parts;
  for (std::string_view rest = name; !rest.empty();) {
    const std::string_view part = rest.substr(1, rest.find('/', 1) - 1);
    rest.remove_prefix(1 + part.size());
    const size_t colon = part.find(':');
    if (colon == std::string_view::npos) return refuse();
    std::string key = AsciiLower(part.substr(0, colon));
    if (key == "cpu" || key == "gpu") key = "device";  // The short form of /device:CPU:0.
    const bool known = key == "job" || key == "replica" || key == "task" || key == "device";
    if (!known || !parts.emplace(key, part.substr(colon + 1)).second) return refuse();
  }
  parts.emplace("replica", "0");
  const auto replica = ParseDecimal<unsigned>(parts["replica"]);
  const auto task = ParseDecimal<unsigned>(parts["task"]);
  if (!IsJobName(parts["job"]) || !replica || !task || *task > INT_MAX) return refuse();
  if (*replica != 0) {
    return Fail(Code::kNotFound, "there is no task ", Excerpt(name), ": the only replica is 0");
  }
  return TaskName{std::string(parts["job"]), static_cast<int>(*task)};
}

std::string TaskName::ToString() const { return StrCat("/job:", job, "/replica:0/task:", task); }

Status ChannelSpec::AddHostPortsJob(std::string job, const std::vector<std::string>& host_ports) {
  std::map<int, std::string> tasks;
  for (const std::string& address : host_ports) tasks.emplace(tasks.size(), address);
  return AddHostPortsJob(std::move(job), std::move(tasks));
}

Status ChannelSpec::AddHostPortsJob(std::string job, std::map<int, std::string> host_ports) {
  if (!IsJobName(job)) {
    return Fail(Code::kInvalidArgument, "a job's name takes 1 to ", limits::kNameBytes,
                " bytes with no slash or control character, not ", Excerpt(job));
  }
  if (std::ranges::find(jobs_, job, &Job::name) != jobs_.end()) {
    return Fail(Code::kAlreadyExists, "the spec already has the job ", Quote(job));
  }
  for (const auto& [task, address] : host_ports) {
    const std::string name = TaskName{job, task}.ToString();
    if (task < 0) return Fail(Code::kInvalidArgument, name, ": a task's index cannot be negative");
    GW_RETURN_IF_ERROR(Address::Parse(address).status().WithContext(name));
  }
  jobs_.push_back({std::move(job), std::move(host_ports)});
  return {};
}

Result<std::string> ChannelSpec::AddressOf(const TaskName& name) const {
  const auto job = std::ranges::find(jobs_, name.job, &Job::name);
  if (job != jobs_.end() && job->tasks.contains(name.task)) return job->tasks.at(name.task);
  return Fail(Code::kNotFound, "the cluster has no task ", name.ToString());
}

}  // namespace gradwire
