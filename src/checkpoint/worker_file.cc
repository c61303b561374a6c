#include "checkpoint/worker_file.h"

#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/json.h"
#include "checkpoint/safetensors.h"

namespace gradwire::checkpoint {
namespace {

// The prefix keeps a part from having the name of the header's metadata.
constexpr std::string_view kPartPrefix = "part:";

}  // namespace

Result<WorkerFile> WriteWorkerFile(Disk& disk, const std::string& draft, uint32_t rank,
                                   const StateParts& parts) {
  std::vector<TensorSource> tensors;
  for (const auto& [name, bytes] : parts) {
    const auto write = [part = bytes](const Sink& sink) { return sink(part.bytes()); };
    tensors.push_back({StrCat(kPartPrefix, name), DType::kU8, {bytes.size()}, write});
  }
  GW_ASSIGN(const auto digest,
            WriteTensors(disk, draft + "/" + WorkerFileName(rank), std::move(tensors)));
  return WorkerFile{rank, digest.bytes, digest.checksum};
}

Result<StateParts> ReadWorkerFile(Disk& disk, const Checkpoint& checkpoint,
                                  const WorkerFile& file) {
  const std::string path = checkpoint.folder + "/" + WorkerFileName(file.rank);
  GW_ASSIGN(const auto opened, OpenSavedFile(disk, path, file.bytes));
  if (file.bytes > limits::kAllStateBytes) return Damaged(path, "no worker has so much state");
  GW_RETURN_IF_ERROR(CheckDigest(opened, file.checksum));
  StateParts parts;
  for (const auto& [name, tensor] : opened.tensors) {
    if (!name.starts_with(kPartPrefix) || name == kPartPrefix || tensor.dtype != DType::kU8)
      return Damaged(path, Quote(name) + " is no part of a worker's state");
    Buffer& part = parts[name.substr(kPartPrefix.size())] = Buffer::Allocate(tensor.count);
    GW_RETURN_IF_ERROR(opened.file->Read(tensor.offset, part.bytes()));
  }
  return parts;
}

}  // namespace gradwire::checkpoint
