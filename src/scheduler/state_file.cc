#include "scheduler/state_file.h"

#include "base/limits.h"
#include "base/text.h"

namespace gradwire::scheduler {

Result<State> StateFile::Read(uint64_t job) {
  GW_ASSIGN(const auto file, ReadFile(disk_, path(), limits::kGiB));
  GW_ASSIGN(auto state, WithContext(State::Decode(file), path()));
  if (state.job == job) return state;
  return Fail(Code::kFailedPrecondition, path(),
              " belongs to another job; remove it, or give this job its own recovery_path");
}

Status StateFile::Write(const State& state, const Edits& edits) {
  // The file is also rewritten if the last write failed, or if someone has removed the file.
  std::unique_ptr<WritableFile> file = std::move(file_);
  if (file != nullptr && appended_bytes_ < first_bytes_ + 16 * limits::kKiB &&
      disk_.Open(path()).ok()) {
    const std::string record = state.Encode(edits);
    GW_RETURN_IF_ERROR(AppendAndSync(*file, record));
    appended_bytes_ += record.size();
    file_ = std::move(file);
    return {};
  }
  const std::string draft = path() + ".tmp";
  const std::string whole = state.Encode();
  GW_ASSIGN(auto created, disk_.Create(draft));
  GW_RETURN_IF_ERROR(AppendAndSync(*created, whole));
  GW_RETURN_IF_ERROR(disk_.Rename(draft, path()));
  GW_RETURN_IF_ERROR(disk_.SyncFolder(folder_));
  file_ = std::move(created);
  first_bytes_ = whole.size();
  appended_bytes_ = 0;
  return {};
}

Status StateFile::Remove() {
  file_.reset();
  return disk_.Remove(path());
}

}  // namespace gradwire::scheduler
