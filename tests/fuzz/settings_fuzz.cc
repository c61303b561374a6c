// A process's environment: each record is NAME=VALUE. GRADWIRE_CONFIG holds the file's text.
#include "fuzz/memory_file.h"
#include "fuzz/records.h"
#include "settings/setting.h"
#include "settings/settings.h"

namespace gradwire::fuzz {
namespace {

bool RunSettings(std::string_view input) {
  Environment environment;
  for (const std::string& record : SplitRecords(input)) {
    const size_t equals = record.find('=');
    environment.emplace(record.substr(0, equals), record.substr(equals + 1));
  }
  std::string& path = environment["GRADWIRE_CONFIG"];
  const MemoryFile file(path);
  if (!path.empty()) path = file.path();
  const auto settings = ResolveSettings({}, environment);
  if (!settings.ok()) return false;

  // This is how `gradwire run` hands the settings to a child.
  const Settings child = ResolveSettings({}, WithSettings({}, *settings)).value();
  Expect(child.workers == settings->workers && child.scheduler == settings->scheduler &&
             child.job == settings->job && child.start_timeout == settings->start_timeout,
         "a child has other settings");
  return true;
}

Inputs SettingsSeeds() {
  Inputs defaults;
  for (const Setting* setting : AllSettings()) {
    defaults.push_back(setting->Variable() + "=" + setting->Print(Settings()));
  }
  return {JoinRecords(defaults),
          JoinRecords(
              {"GRADWIRE_CONFIG=\xEF\xBB\xBF{\"Workers\": \" 4\", // a\r\n\"servers\": 2.0, "
               R"(/* b */ "start-timeout": "1.5s", "queue_bytes": "8 mib", "job": "\u00e9",})"}),
          JoinRecords(
              {R"(GRADWIRE_CONFIG={"worker_groups": 2, "workers_per_group": 2, "process": 1,)"
               R"("workers_per_process": 2, "endpoints": ["a:1", "b:2", "[::1]:3"], )"
               R"("workspace": "w", "recovery": {"storage_type": 1, "storage_file_path": "s"}})"}),
          JoinRecords({R"(TF_CONFIG={"cluster": {"chief": ["a:1"], "worker": {"3": "b:1"}, )"
                       R"("ps": ["c:1", "c:2"]}, "task": {"type": "worker", "index": 3}})"}),
          JoinRecords({"MS_ROLE=MS_WORKER", "MS_SCHED_HOST=a", "MS_SCHED_PORT=1", "MS_WORKER_NUM=2",
                       "MS_NODE_ID=1", "MS_ENABLE_RECOVERY=1", "MS_RECOVERY_PATH=s"}),
          JoinRecords({"DMLC_ROLE=worker", "DMLC_PS_ROOT_URI=::1", "DMLC_PS_ROOT_PORT=1",
                       "DMLC_NUM_WORKER=2", "DMLC_NUM_SERVER=1", "DMLC_WORKER_ID=1"}),
          JoinRecords({"RANK=1", "WORLD_SIZE=4", "MASTER_ADDR=a", "MASTER_PORT=29500"}),
          JoinRecords({"SLURM_PROCID=2", "SLURM_NTASKS=3", "SLURM_STEP_NODELIST=n[1-3]",
                       "SLURM_JOB_ID=77", "GRADWIRE_SEPARATE_SERVERS=no"}),
          JoinRecords({"OMPI_COMM_WORLD_RANK=0", "OMPI_COMM_WORLD_SIZE=2",
                       "OMPI_COMM_WORLD_LOCAL_SIZE=2", "GLOG_v=1"}),
          JoinRecords({"JOB_COMPLETION_INDEX=1", "HOSTNAME=job-1", "GRADWIRE_WORKERS=2"})};
}

const Target kSettings("settings", {RunSettings, SettingsSeeds, /*records=*/true});

}  // namespace
}  // namespace gradwire::fuzz
