#include "base/limits.h"
#include "base/text.h"
#include "gradwire/channel.h"

namespace gradwire {
namespace {

void AppendTaskNames(const ChannelSpec::Job& job, std::vector<std::string>& names) {
  for (const auto& [task, address] : job.tasks)
    names.push_back(TaskName{job.name, task}.ToString());
}

}  // namespace

Result<Buffer> Channel::SendMessageSync(std::string_view name, Buffer payload,
                                        CallOptions options) {
  GW_ASSIGN(auto replies, Wait(SendMessageAsync(name, std::move(payload), std::move(options))));
  return replies.empty() ? Buffer() : std::move(replies.front());
}

Result<std::unique_ptr<ChannelCache>> ChannelCache::Create(ChannelSpec spec, const Config& config,
                                                           ChannelOptions options) {
  if (!options.factory) {
    GW_ASSIGN(options.factory, NewChannelFactory(config));
  }
  return FromSource(
      [fixed = std::make_shared<const ChannelSpec>(std::move(spec))] { return fixed; },
      std::move(options));
}

Result<std::unique_ptr<ChannelCache>> ChannelCache::FromSource(SpecSource spec,
                                                               ChannelOptions options) {
  if (options.channels_per_target < 1 || options.channels_per_target > limits::kLanes) {
    return Fail(Code::kInvalidArgument, "channels_per_target takes 1 to ", limits::kLanes, ", not ",
                options.channels_per_target);
  }
  return std::unique_ptr<ChannelCache>(new ChannelCache(std::move(spec), std::move(options)));
}

std::vector<std::string> ChannelCache::ListWorkers() const {
  std::vector<std::string> names;
  const auto spec = spec_();
  for (const ChannelSpec::Job& job : spec->jobs()) AppendTaskNames(job, names);
  return names;
}

std::vector<std::string> ChannelCache::ListWorkersInJob(std::string_view job) const {
  std::vector<std::string> names;
  const auto spec = spec_();
  for (const ChannelSpec::Job& each : spec->jobs()) {
    if (each.name == job) AppendTaskNames(each, names);
  }
  return names;
}

Result<std::string> ChannelCache::TranslateTask(std::string_view task) const {
  GW_ASSIGN(const TaskName name, TaskName::Parse(task));
  return spec_()->AddressOf(name);
}

Result<std::shared_ptr<Channel>> ChannelCache::FindWorkerChannel(std::string_view task) {
  GW_ASSIGN(const TaskName name, TaskName::Parse(task));
  GW_ASSIGN(const std::string address, spec_()->AddressOf(name));

  const std::lock_guard lock(mutex_);
  Target& target = targets_[name.ToString()];
  // In a live job, a task that restarts has a new address.
  if (target.address != address) target = {.address = address};
  if (target.next == target.channels.size()) {
    GW_ASSIGN(auto made, options_.factory({name, address, static_cast<int>(target.next)}));
    if (made == nullptr)
      return Fail(Code::kInternal, "the factory made no channel to ", name.ToString());
    target.channels.push_back(std::move(made));
  }
  const size_t turn = std::exchange(target.next, (target.next + 1) % options_.channels_per_target);
  return target.channels[turn];
}

}  // namespace gradwire
