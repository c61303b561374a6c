#include "train/meetings.h"

#include <functional>
#include <nlohmann/json.hpp>
#include <vector>

#include "train/errors.h"

namespace gradwire::train {
namespace {

// Runs a collective call, unless some worker has recorded its result. Every worker that passes
// records it, so that it is there even for one that died just after the call.
std::string Once(Node& node, const std::string& name, const std::function<std::string()>& call) {
  const std::string key = "gradwire-train/" + name;
  const Result<Buffer> recorded = node.GetMetadata(key);
  if (recorded.status().code() != Code::kNotFound) return std::string(recorded->text());
  std::string result = call();
  OrThrow(node.PutMetadata(key, Buffer::Copy(result)));
  return result;
}

void Once(Node& node, const std::string& name, const std::function<Status()>& call) {
  Once(node, name, [&] {
    OrThrow(call());
    return std::string();
  });
}

// Returns, for each rank, the step and the position that it starts at.
nlohmann::json AgreeOnOrigins(Node& node, const Cursor& plan, const std::string& restored) {
  const nlohmann::json own = {{"rank", node.rank()},
                              {"step", node.steps()},
                              {"plan", plan.Encode()},
                              {"restored", restored}};
  std::vector<uint64_t> steps(plan.layout.workers);
  std::vector<std::optional<Cursor>> cursors(plan.layout.workers);
  for (const Buffer& value : *node.AllGather(Buffer::Copy(own.dump()), {.name = "start"})) {
    const auto other = nlohmann::json::parse(value.text());
    const size_t rank = other.at("rank");
    if (other.at("plan") != own.at("plan")) {
      Refuse("every worker needs the same files and flags, but this one has ", plan.Encode(),
             " and worker/", rank, " has ", other.at("plan").get<std::string>());
    }
    steps.at(rank) = other.at("step");
    cursors.at(rank) = Cursor::Decode(other.at("restored").get<std::string>());
  }
  nlohmann::json origins;
  for (size_t rank = 0; rank < steps.size(); ++rank) {
    origins.push_back({steps[rank], ResumePosition(cursors, rank, plan.layout)});
  }
  return origins;
}

}  // namespace

uint64_t MeetToStart(Node& node, const Options& options, const Layout& layout) {
  std::string restored;
  if (!options.restore.empty()) {
    Once(node, "restore", [&] {
      const Result<Restored> result = node.Restore(options.restore);
      if (result.ok()) restored = result->state.text();
      return result.status();
    });
  }
  if (const auto cursor = Cursor::Decode(restored); cursor && cursor->model != options.model) {
    Refuse(options.restore, " holds another kind of model; pass --model ", cursor->model);
  }
  const auto origins = nlohmann::json::parse(Once(node, "start", [&] {
    return AgreeOnOrigins(node, {options.model, layout}, restored).dump();
  }));
  const auto [step, position] = origins.at(node.rank()).get<std::pair<uint64_t, uint64_t>>();
  return position + (node.steps() - step);
}

void MeetToEnd(Node& node) {
  Once(node, "end", [&] { return node.Barrier({.name = "end"}); });
  Once(node, "merge", [&] { return node.MergeGroups(); });
}

void MeetToSave(Node& node, const std::string& folder, const Cursor& cursor) {
  Once(node, "save", [&] { return node.Save(folder, Buffer::Copy(cursor.Encode())); });
}

}  // namespace gradwire::train
