// The safetensors format: a 64-bit length, a JSON header of that length, then the tensors' bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/disk.h"
#include "gradwire/status.h"

namespace gradwire::checkpoint {

// The types of elements. Each line has one size, and the largest comes first.
// clang-format off
enum class DType : uint8_t {
  kU64, kI64, kF64,
  kF32, kU32, kI32,
  kF16, kBF16, kU16, kI16,
  kU8, kI8
};
// clang-format on
size_t SizeOf(DType dtype);
bool IsFloat(DType dtype);

using Shape = std::vector<uint64_t>;
using Sink = std::function<Status(std::span<const std::byte>)>;

struct TensorSource {
  std::string name;
  DType dtype;
  Shape shape;
  std::function<Status(const Sink&)> write;  // Gives the sink all the bytes, in any pieces.
};

struct FileDigest {
  uint64_t bytes = 0;
  uint64_t checksum = 0;  // XXH3, 64 bits, of the whole file.
};

using Metadata = std::map<std::string, std::string>;

// Streams the tensors to `path`, and syncs the file but not its folder.
Result<FileDigest> WriteTensors(Disk& disk, const std::string& path,
                                std::vector<TensorSource> tensors, const Metadata& metadata = {});

struct Tensor {
  DType dtype;
  Shape shape;
  uint64_t offset;  // Where the tensor's bytes start in the file.
  uint64_t count;   // The number of elements.
};

// A file whose header has been checked: its tensors fill the rest of it exactly.
struct TensorFile {
  // A failure of the format is kDataLoss, and names the file.
  static Result<TensorFile> Open(Disk& disk, const std::string& path);

  // Returns null if there is no such tensor.
  const Tensor* Find(const std::string& name) const;

  std::string path;
  std::unique_ptr<ReadableFile> file;
  std::map<std::string, Tensor> tensors;
  Metadata metadata;
};

// Reads elements [first, first + count) of a tensor whose elements are Ts.
template <typename T>
Status ReadElements(const ReadableFile& file, const Tensor& tensor, uint64_t first, size_t count,
                    std::vector<T>& out) {
  out.resize(count);
  return file.Read(tensor.offset + (first * sizeof(T)), std::as_writable_bytes(std::span(out)));
}

// Opens a file that a manifest names. One that is missing gives kDataLoss, since callers take
// kNotFound to mean that there is no checkpoint and they may start anew.
Result<std::unique_ptr<ReadableFile>> OpenDataFile(Disk& disk, const std::string& path);

// These check a file of a checkpoint against its size and its checksum in the manifest.
Result<TensorFile> OpenSavedFile(Disk& disk, const std::string& path, uint64_t bytes);
Status CheckDigest(const TensorFile& file, uint64_t checksum);

// Gives `sink` a part of a file, in pieces of at most 1 MiB that end on whole elements.
Status Stream(const ReadableFile& file, uint64_t offset, uint64_t bytes, const Sink& sink);

}  // namespace gradwire::checkpoint
