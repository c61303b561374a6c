#include "bench/trial.h"

#include <fstream>
#include <nlohmann/json.hpp>

namespace gradwire::bench {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Setup, system, transport)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Trial, workload, service, size, zipf, seconds, setup, port,
                                   folder, server_pids)

std::string ToJson(const Trial& trial) { return nlohmann::json(trial).dump(); }

Trial TrialFromJson(const std::string& text) { return nlohmann::json::parse(text); }

void WriteFigures(const Trial& trial, const Figures& figures) {
  if (!(std::ofstream(trial.folder + "/figures.json") << nlohmann::json(figures) << std::flush)) {
    throw std::runtime_error("cannot write to " + trial.folder);
  }
}

Figures ReadFigures(const Trial& trial) {
  return nlohmann::json::parse(std::ifstream(trial.folder + "/figures.json"));
}

}  // namespace gradwire::bench
