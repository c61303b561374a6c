#include <map>
#include <nlohmann/json.hpp>

#include "base/address.h"
#include "base/text.h"
#include "settings/json_text.h"
#include "settings/launchers.h"
#include "settings/values.h"

namespace gradwire {
namespace {

using TfJob = std::map<int, std::string>;  // Addresses by task index.

struct TfConfig {
  std::map<std::string, TfJob> jobs;
  std::string type;
  int index = 0;
  bool sparse = false;  // It has a sparseCluster, which lists only this task's peers.
};

std::string TfJobName(std::string_view spelling) {
  const std::string name = AsciiLower(Trimmed(spelling));
  return name == "master" ? "chief" : name;
}

// The member `key` in any letter case, or null. Missing a "Cluster" would let each task run alone.
nlohmann::json TfMember(const nlohmann::json& object, std::string_view key) {
  for (const auto& [spelling, value] : object.items()) {
    if (AsciiLower(Trimmed(spelling)) == key) return value;
  }
  return nullptr;
}

Result<TfJob> ParseTfJob(const nlohmann::json& tasks) {
  if (!tasks.is_structured()) {
    return Invalid("it takes a list of host:port, or a map from task index");
  }
  TfJob job;
  for (const auto& [key, value] : tasks.items()) {
    const int index = ParseInteger(key).value_or(-1);
    if (index < 0) return Invalid(Excerpt(key), " is not a task index");
    const std::string address = JsonScalarText(value);
    GW_RETURN_IF_ERROR(Address::Parse(address));
    if (!job.emplace(index, address).second) return Invalid("task ", index, " is listed twice");
  }
  return job;
}

Result<TfConfig> ParseTfConfig(std::string_view text) {
  GW_ASSIGN(const auto json, ParseJsonObject(text));
  TfConfig config;
  const nlohmann::json cluster = TfMember(json, "cluster");
  if (!cluster.is_null() && !cluster.is_object()) {
    return Invalid(R"(cluster takes {"worker": ["host:port"], "ps": [...]})");
  }
  for (const auto& [spelling, tasks] : cluster.items()) {
    GW_ASSIGN(auto job, WithContext(ParseTfJob(tasks), "the job " + Excerpt(spelling)));
    if (job.empty()) continue;
    if (!config.jobs.emplace(TfJobName(spelling), std::move(job)).second) {
      return Invalid("the job ", Excerpt(TfJobName(spelling)),
                     " is listed twice (master is another name for chief)");
    }
  }
  config.sparse = !TfMember(json, "sparsecluster").is_null();

  const nlohmann::json task = TfMember(json, "task");
  const nlohmann::json type = TfMember(task, "type");
  if (config.jobs.empty() && type.is_null()) return config;
  if (!type.is_string()) return Invalid(R"(it needs "task": {"type": ..., "index": ...})");
  config.type = TfJobName(JsonScalarText(type));
  const nlohmann::json number = TfMember(task, "index");
  const std::string index = number.is_null() ? "0" : JsonScalarText(number);
  config.index = ParseInteger(index).value_or(-1);
  if (config.index < 0) return Invalid("task.index takes a whole number, not ", Excerpt(index));
  return config;
}

// Ranks have no gaps, even where task indices do, and the chief is worker/0.
Result<NodeId> NodeOfTask(TfConfig& config) {
  if (config.type != "chief" && config.type != "worker" && config.type != "ps") {
    return Invalid("task.type takes chief, master, worker, ps or evaluator, not ",
                   Excerpt(config.type));
  }
  const TfJob& job = config.jobs[config.type];
  const auto task = job.find(config.index);
  if (task == job.end()) {
    return Invalid("this task has index ", config.index, " in the job ", config.type,
                   ", which cluster does not list");
  }
  const size_t before = config.type == "worker" ? config.jobs["chief"].size() : 0;
  return NodeId{config.type == "ps" ? Role::kServer : Role::kWorker,
                static_cast<int>(before + std::distance(job.begin(), task))};
}

}  // namespace

Result<bool> OfferTfConfig(const Environment& environment, Settings& settings) {
  constexpr std::string_view kSource = "TF_CONFIG";
  const std::string_view text = ValueOf(environment, kSource);
  if (text.empty()) return false;
  GW_ASSIGN(auto config, WithContext(ParseTfConfig(text), kSource));
  if (config.type == "evaluator") {
    settings.notes.emplace_back("TF_CONFIG makes this the evaluator, which is no part of the job");
    return true;
  }
  if (config.jobs.empty()) {
    if (!config.sparse && config.index == 0 && config.type != "ps") return false;
    return Invalid("TF_CONFIG makes this one task of several, but has no cluster that lists them",
                   config.sparse ? "; turn the TFJob's enableDynamicWorker off" : "; add one",
                   ", or set GRADWIRE_ROLE, GRADWIRE_SCHEDULER and the counts");
  }

  GW_ASSIGN(const NodeId node, WithContext(NodeOfTask(config), kSource));
  const TfJob& chief = config.jobs["chief"];
  const TfJob& workers = config.jobs["worker"];
  if (chief.size() > 1) return Invalid("TF_CONFIG: it lists several chiefs");
  if (chief.empty() && workers.empty()) {
    return Invalid("TF_CONFIG: cluster lists no chief and no worker");
  }
  const std::string& first = (chief.empty() ? workers : chief).begin()->second;
  GW_RETURN_IF_ERROR(settings.Offer("scheduler", first, kSource));
  GW_RETURN_IF_ERROR(settings.Offer("workers", StrCat(chief.size() + workers.size()), kSource));
  GW_RETURN_IF_ERROR(settings.Offer("servers", StrCat(config.jobs["ps"].size()), kSource));
  GW_RETURN_IF_ERROR(settings.Offer("role", ToString(node.role), kSource));
  if (settings.role != node.role) return true;
  GW_RETURN_IF_ERROR(settings.Offer("rank", StrCat(node.rank), kSource));
  if (node == NodeId{Role::kWorker, 0}) {
    GW_RETURN_IF_ERROR(settings.Offer("hosts_scheduler", "true", kSource));
  }
  return true;
}

}  // namespace gradwire
