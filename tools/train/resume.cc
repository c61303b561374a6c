#include "train/resume.h"

#include <xxhash.h>

#include <algorithm>
#include <filesystem>
#include <iomanip>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>
#include <vector>

#include "train/errors.h"
#include "train/note.h"

namespace gradwire::train {
namespace {

// What the workers got from one restore. The vectors are by rank.
struct Origin {
  explicit Origin(size_t workers) : steps(workers), states(workers) {}

  std::string folder;  // Empty if nothing was restored.
  std::vector<uint64_t> steps;
  std::vector<std::string> states;
};

// The one spelling of a folder, which ends in a slash. A link keeps its name, since a requeued
// command must mean the same after `latest` has moved on.
std::string FullPath(const std::string& folder) {
  std::error_code ignored;
  std::filesystem::path path = folder;
  if (!folder.starts_with('~')) path = std::filesystem::current_path(ignored) / path;
  return (path / "").lexically_normal().string();
}

// Every worker's value, by rank. A restarted worker gets what was gathered the first time, so
// whatever is decided from these is decided alike by all.
std::map<size_t, nlohmann::json> Gather(Node& node, const std::string& name,
                                        const nlohmann::json& own) {
  const Buffer packed = Buffer::Adopt(nlohmann::json::to_cbor({node.rank(), own}));
  const std::vector<Buffer> values = *node.AllGather(packed, {.name = name});
  std::map<size_t, nlohmann::json> all;
  for (const Buffer& value : values) {
    const auto pair = nlohmann::json::from_cbor(value.text());
    all[pair.at(0)] = pair.at(1);
  }
  return all;
}

// Returns the cursor at the start of `data`.
Cursor AgreeOnPlan(Node& node, const Options& options, const Dataset& data) {
  const auto workers = static_cast<uint64_t>(node.config().workers);
  const Survey own = data.Check({static_cast<uint64_t>(node.rank()), workers});
  const nlohmann::json plan = {{"model", options.model},
                               {"rows", own.rows},
                               {"batch", options.batch},
                               {"restore", !options.restore.empty()},
                               {"checkpoint_dir", !node.config().checkpoint_dir.empty()}};
  const auto all = Gather(node, "plan", {{"plan", plan}, {"digest", own.digest}});
  uint64_t digest = 0;
  for (uint64_t rank = 0; rank < workers; ++rank) {
    const auto other = all.find(rank);
    if (other == all.end()) {
      digest += data.Check({rank, workers}).digest;  // The job has dropped that worker.
    } else if (other->second.at("plan") == plan) {
      digest += other->second.at("digest").get<uint64_t>();
    } else {
      Refuse("every worker needs the same files, flags and settings, but this one has ", plan,
             " and worker/", rank, " has ", other->second.at("plan"));
    }
  }
  Cursor cursor{.model = options.model, .layout = {own.rows, workers, options.batch}};
  cursor.data = digest;
  if (!options.restore.empty()) {
    const std::string path = FullPath(options.restore);
    cursor.base = XXH3_64bits(path.data(), path.size());
  }
  return cursor;
}

// Gives an origin with no folder if the restore fails with one of the `harmless` codes.
Origin RestoreFrom(Node& node, const std::string& folder, const std::set<Code>& harmless) {
  const Result<Restored> restored = node.Restore(folder);
  if (!harmless.contains(restored.status().code())) OrThrow(restored.status());
  nlohmann::json own;
  if (restored.ok()) own = {{"step", restored->step}, {"state", restored->state.text()}};

  Origin origin(node.config().workers);
  for (const auto& [rank, other] : Gather(node, "origin", own)) {
    if (other.is_null() || rank >= origin.steps.size()) continue;
    origin.folder = folder;
    origin.steps[rank] = other.at("step");
    origin.states[rank] = other.at("state");
  }
  return origin;
}

// Whether a run with this plan's base and data saved the checkpoint.
bool HoldsProgress(const Origin& origin, const Cursor& plan) {
  return std::ranges::any_of(origin.states, [&](const std::string& state) {
    try {
      const std::optional<Cursor> cursor = Cursor::Decode(state);
      return cursor && cursor->base == plan.base && cursor->HasDataOf(plan);
    } catch (const Error&) {
      return false;  // Another program saved it.
    }
  });
}

Origin ChooseOrigin(Node& node, const Options& options, const Cursor& plan) {
  const std::string& own = node.config().checkpoint_dir;
  const std::string& base = options.restore;
  if (base.empty())
    return own.empty() ? Origin(plan.layout.workers) : RestoreFrom(node, own, {Code::kNotFound});
  if (!own.empty() && options.epochs > 0 && !SameFolder(base, own)) {
    std::set<Code> harmless = {Code::kNotFound};
    // Naming an earlier checkpoint is how a user gets past a damaged one.
    if (FullPath(base).starts_with(FullPath(own))) harmless.insert(Code::kDataLoss);
    if (Origin requeued = RestoreFrom(node, own, harmless); HoldsProgress(requeued, plan))
      return requeued;
  }
  return RestoreFrom(node, base, {});
}

// Sentences for the user. `slowest` is the lowest position of any worker.
std::string Describe(const Origin& origin, const Options& options, const Cursor& plan,
                     uint64_t slowest, bool other_data) {
  const uint64_t steps = plan.layout.steps_per_epoch();
  std::ostringstream text;
  if (other_data) {
    text << "Restored " << origin.folder << ", which was trained on other data. "
         << "This data is read from its start.\n";
  } else if (!origin.folder.empty()) {
    text << "Resuming from " << origin.folder << " at epoch " << std::fixed << std::setprecision(2)
         << static_cast<double>(slowest) / static_cast<double>(steps) << ".\n";
  }
  if (!options.restore.empty() && origin.folder != options.restore) {
    text << "That run began with --restore " << options.restore
         << ". To begin there again, use another checkpoint_dir.\n";
  }
  if (slowest / steps >= options.epochs) {
    text << "Nothing is left to train: --epochs is " << options.epochs << ", and the model has had "
         << slowest / steps << " of this data. Raise --epochs to train more.\n";
  }
  return text.str();
}

}  // namespace

Start Resume(Node& node, const Options& options, const Dataset& data) {
  Cursor cursor = AgreeOnPlan(node, options, data);
  const Origin origin = ChooseOrigin(node, options, cursor);

  std::vector<std::optional<Cursor>> saved;
  bool other_data = false;
  for (const std::string& state : origin.states) {
    std::optional<Cursor>& other = saved.emplace_back(Cursor::Decode(state));
    if (!other) continue;
    if (other->model != options.model) {
      Refuse(origin.folder, " holds another kind of model; pass --model ", other->model);
    }
    if (options.restore.empty()) cursor.base = other->base;
    if (other->HasDataOf(cursor)) continue;
    other_data = true;
    other.reset();
  }
  const std::vector<uint64_t> positions = ResumePositions(saved, cursor.layout);
  const uint64_t slowest = std::ranges::min(positions);
  const uint64_t taken = node.steps() - origin.steps[node.rank()];
  if (node.rank() == 0 && taken == 0) {
    other_data = other_data && std::ranges::max(positions) == 0;
    Note(Describe(origin, options, cursor, slowest, other_data));
  }

  // A restarted worker has taken steps since, and those that Align added are past the last epoch.
  const uint64_t end = cursor.layout.StepsIn(options.epochs);
  const uint64_t first = positions[node.rank()];
  cursor.position = std::max(first, std::min(first + taken, end));
  return {cursor, slowest < end};
}

bool SameFolder(const std::string& first, const std::string& second) {
  return !first.empty() && !second.empty() && FullPath(first) == FullPath(second);
}

}  // namespace gradwire::train
