// What `gradwire run` leaves in a job's folder, for Config::FromJobDir to find.
#pragma once

namespace gradwire {

// Within the job's folder: the folder that has the next two files, the job's settings, and a file
// that is locked while the job runs.
inline constexpr const char* kRunStateName = "run-state";
inline constexpr const char* kRunSettingsName = "settings.json";
inline constexpr const char* kRunLockName = "lock";

}  // namespace gradwire
