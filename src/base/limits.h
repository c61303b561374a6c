// Every bound on what users and peers may send. docs/limits.md repeats them.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace gradwire::limits {

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;
inline constexpr size_t kGiB = 1024 * kMiB;

// Handler, table, barrier, route, event and metadata names.
inline constexpr size_t kNameBytes = 1024;
inline constexpr size_t kMessageBytes = 16 * kGiB;
// One metadata value, all-gather value, event payload or worker's checkpoint state.
inline constexpr size_t kValueBytes = kMiB;
// The named parts of one worker's state, and all workers' together, in the versions that a
// checkpoint may need. Each part is charged kStatePartOverhead beyond its bytes.
inline constexpr size_t kStatePartBytes = 256 * kMiB;
inline constexpr size_t kAllStateBytes = kGiB;
inline constexpr size_t kStatePartOverhead = 2 * kKiB;
// All metadata and routes of a job.
inline constexpr size_t kDirectoryBytes = 64 * kMiB;
inline constexpr int kNodesPerRole = 65536;
inline constexpr int kPartitions = 4096;
inline constexpr int kReplicas = 8;
inline constexpr int kLanes = 64;
inline constexpr size_t kTables = 16384;
inline constexpr size_t kDroppedNames = 65536;
inline constexpr uint32_t kRowFloats = 65536;
// The optimizer state of one row or chunk, and the named parameters of a custom optimizer.
inline constexpr size_t kStateFloats = 524288;
inline constexpr size_t kOptimizerParameters = 64;
// Rows of one table in one partition.
inline constexpr uint64_t kShardRows = uint64_t{1} << 30;
inline constexpr std::chrono::years kIdleTime{100};
inline constexpr uint64_t kDenseFloats = uint64_t{1} << 36;
inline constexpr size_t kShapeDimensions = 64;
inline constexpr size_t kKeysPerCall = size_t{1} << 30;
// One worker's pushes to one synchronous table within a step. The last push may exceed the bytes.
inline constexpr uint64_t kStagedCalls = 4096;
inline constexpr uint64_t kStagedBytes = kGiB;
// A restarted worker can repeat this many meetings from before the job's first step, and as many
// from after its own last step. Their answers may take this many bytes.
inline constexpr size_t kRepeatableMeetings = 1024;
inline constexpr size_t kRepeatableBytes = 16 * kMiB;

// A manifest, or the header of a safetensors file. Other safetensors readers have this size limit.
inline constexpr size_t kCheckpointJsonBytes = 100'000'000;
inline constexpr int kCheckpointJsonDepth = 16;
// The checkpoints in a chain, its whole one included.
inline constexpr size_t kChainLinks = 64;
// A job can save incrementally to each of the last folders that it has saved to, up to this many.
inline constexpr size_t kIncrementalFolders = 8;
// The settings file, and TF_CONFIG.
inline constexpr size_t kSettingsBytes = 4 * kMiB;
inline constexpr int kJsonDepth = 32;

// A large payload travels in pieces of this size.
inline constexpr size_t kChunkBytes = kMiB;
// The most that one ZeroMQ frame may hold.
inline constexpr size_t kFrameBytes = 4 * kMiB;

}  // namespace gradwire::limits
