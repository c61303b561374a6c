#include "checkpoint/safetensors.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <tuple>

#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/json.h"

namespace gradwire::checkpoint {
namespace {

static_assert(std::endian::native == std::endian::little,
              "tensors are stored as they lie in memory");

constexpr std::array<std::string_view, 12> kDTypeNames = {"U64", "I64",  "F64", "F32", "U32", "I32",
                                                          "F16", "BF16", "U16", "I16", "U8",  "I8"};
constexpr size_t kLengthBytes = sizeof(uint64_t);

class Digester {
 public:
  Digester() { XXH3_64bits_reset(state_.get()); }

  void Add(std::span<const std::byte> bytes) {
    XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
    bytes_ += bytes.size();
  }
  uint64_t bytes() const { return bytes_; }
  FileDigest digest() const { return {bytes_, XXH3_64bits_digest(state_.get())}; }

 private:
  std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state_{XXH3_createState(),
                                                                  XXH3_freeState};
  uint64_t bytes_ = 0;
};

// The size of a tensor in bytes, or UINT64_MAX if the product overflows.
uint64_t BytesIn(DType dtype, const Shape& shape) {
  uint64_t bytes = SizeOf(dtype);
  for (const uint64_t extent : shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) return UINT64_MAX;
  }
  return bytes;
}

std::string HeaderFor(const std::vector<TensorSource>& tensors, Metadata metadata) {
  metadata["gradwire_version"] = std::to_string(kFormatVersion);
  Json json = {{"__metadata__", metadata}};
  uint64_t offset = 0;
  for (const TensorSource& tensor : tensors) {
    const uint64_t end = offset + BytesIn(tensor.dtype, tensor.shape);
    json[tensor.name] = {{"dtype", kDTypeNames[static_cast<size_t>(tensor.dtype)]},
                         {"shape", tensor.shape},
                         {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = json.dump();
  text.resize((text.size() + kLengthBytes - 1) / kLengthBytes * kLengthBytes, ' ');
  const auto length = std::bit_cast<std::array<char, kLengthBytes>>(uint64_t{text.size()});
  return std::string(length.begin(), length.end()) + text;
}

template <typename... Parts>
Status BadTensorFile(const std::string& path, const Parts&... cause) {
  return Fail(Code::kDataLoss, path, " is damaged, or is not a safetensors file: ", cause...);
}

Status MissingFile(const std::string& path) {
  return Fail(Code::kDataLoss, path,
              " is missing: it was removed, or the checkpoint folder is not shared with this host");
}

Result<std::string> ReadHeader(const ReadableFile& file, const std::string& path) {
  if (file.size() < kLengthBytes) return BadTensorFile(path, "it has ", file.size(), " bytes");
  uint64_t length = 0;
  GW_RETURN_IF_ERROR(file.Read(0, std::as_writable_bytes(std::span(&length, 1))));
  if (length > std::min<uint64_t>(file.size() - kLengthBytes, limits::kCheckpointJsonBytes)) {
    return BadTensorFile(path, "its header claims ", length, " bytes, of ", file.size(),
                         " in the file and at most ", limits::kCheckpointJsonBytes);
  }
  std::string header(length, '\0');
  GW_RETURN_IF_ERROR(file.Read(kLengthBytes, std::as_writable_bytes(std::span(header))));
  return header;
}

Status CheckFileVersion(const Json& metadata, const std::string& path) {
  const std::string ours = std::to_string(kFormatVersion);
  const std::string version = metadata.is_null() ? ours : metadata.value("gradwire_version", ours);
  for (uint64_t known = 1; known <= kFormatVersion; ++known) {
    if (version == std::to_string(known)) return {};
  }
  return Fail(Code::kFailedPrecondition, path, " has format version ", Quote(version),
              " and this Gradwire reads ", ours, "; use a newer Gradwire");
}

// Throws Json::exception.
Status ReadTensorList(const Json& header, uint64_t data_start, TensorFile& out) {
  std::vector<std::pair<uint64_t, uint64_t>> extents;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name == "__metadata__") {
      GW_RETURN_IF_ERROR(CheckFileVersion(entry, out.path));
      for (const auto& [key, text] : entry.items()) {
        if (text.is_string()) out.metadata[key] = text.get<std::string>();
      }
      continue;
    }
    const auto& type_name = entry.at("dtype").get_ref<const std::string&>();
    const auto* known = std::ranges::find(kDTypeNames, type_name);
    if (known == kDTypeNames.end()) {
      return Fail(Code::kInvalidArgument, out.path, ": tensor ", Quote(name), " has dtype ",
                  Quote(type_name), "; keys take integers, and values F32, F64, F16 or BF16");
    }
    const auto dtype = static_cast<DType>(known - kDTypeNames.begin());
    Shape shape;
    for (const Json& extent : entry.at("shape").get_ref<const Json::array_t&>())
      shape.push_back(CountIn(extent));
    const uint64_t begin = CountIn(entry.at("data_offsets").at(0));
    const uint64_t end = CountIn(entry.at("data_offsets").at(1));
    if (end < begin || end - begin != BytesIn(dtype, shape)) {
      return BadTensorFile(out.path, "the shape and offsets of ", Quote(name), " disagree");
    }
    extents.emplace_back(begin, end);
    out.tensors[name] = {dtype, shape, data_start + begin, (end - begin) / SizeOf(dtype)};
  }
  std::ranges::sort(extents);
  uint64_t filled = 0;
  for (const auto& [begin, end] : extents) {
    if (begin != filled) return BadTensorFile(out.path, "its tensors overlap or leave a gap");
    filled = end;
  }
  const uint64_t present = out.file->size() - data_start;
  if (filled == present) return {};
  return BadTensorFile(out.path, "its tensors take ", filled, " bytes, and it has ", present);
}

}  // namespace

size_t SizeOf(DType dtype) {
  if (dtype <= DType::kF64) return 8;
  if (dtype <= DType::kI32) return 4;
  return dtype <= DType::kI16 ? 2 : 1;
}

bool IsFloat(DType dtype) {
  return dtype == DType::kF64 || dtype == DType::kF32 || dtype == DType::kF16 ||
         dtype == DType::kBF16;
}

Result<FileDigest> WriteTensors(Disk& disk, const std::string& path,
                                std::vector<TensorSource> tensors, const Metadata& metadata) {
  // The format allows no padding, so only this order aligns tensors for readers that map the file.
  std::ranges::sort(tensors, {}, [](const TensorSource& t) { return std::tie(t.dtype, t.name); });
  const std::string header = HeaderFor(tensors, metadata);
  if (header.size() > limits::kCheckpointJsonBytes) {
    return Fail(Code::kInvalidArgument, "the header of ", path, " would have ", header.size(),
                " bytes; the limit is ", limits::kCheckpointJsonBytes,
                ": use fewer tables or shorter names");
  }
  GW_ASSIGN(auto file, disk.Create(path));
  Digester digester;
  const Sink sink = [&](std::span<const std::byte> bytes) {
    digester.Add(bytes);
    return file->Append(bytes);
  };
  GW_RETURN_IF_ERROR(sink(std::as_bytes(std::span(header))));
  for (const TensorSource& tensor : tensors) {
    const uint64_t end = digester.bytes() + BytesIn(tensor.dtype, tensor.shape);
    GW_RETURN_IF_ERROR(tensor.write(sink));
    if (digester.bytes() != end) {
      return Fail(Code::kInternal, path, ": the bytes of ", Quote(tensor.name),
                  " do not fit its shape");
    }
  }
  GW_RETURN_IF_ERROR(file->Finish());
  return digester.digest();
}

Result<TensorFile> TensorFile::Open(Disk& disk, const std::string& path) {
  GW_ASSIGN(auto file, disk.Open(path));
  GW_ASSIGN(const auto header, ReadHeader(*file, path));
  const auto json = ParseJson(header);
  if (!json.ok()) return BadTensorFile(path, json.status().message());
  TensorFile opened{.path = path, .file = std::move(file)};
  try {
    GW_RETURN_IF_ERROR(ReadTensorList(*json, kLengthBytes + header.size(), opened));
  } catch (const Json::exception& error) {
    return BadTensorFile(path, error.what());
  }
  return opened;
}

const Tensor* TensorFile::Find(const std::string& name) const {
  const auto found = tensors.find(name);
  return found == tensors.end() ? nullptr : &found->second;
}

Status Stream(const ReadableFile& file, uint64_t offset, uint64_t bytes, const Sink& sink) {
  std::vector<std::byte> buffer(std::min<uint64_t>(bytes, limits::kChunkBytes));
  for (uint64_t done = 0; done < bytes; done += buffer.size()) {
    const auto piece = std::span(buffer).first(std::min<uint64_t>(buffer.size(), bytes - done));
    GW_RETURN_IF_ERROR(file.Read(offset + done, piece));
    GW_RETURN_IF_ERROR(sink(piece));
  }
  return {};
}

Result<std::unique_ptr<ReadableFile>> OpenDataFile(Disk& disk, const std::string& path) {
  auto file = disk.Open(path);
  if (file.status().code() == Code::kNotFound) return MissingFile(path);
  return file;
}

Result<TensorFile> OpenSavedFile(Disk& disk, const std::string& path, uint64_t bytes) {
  auto file = TensorFile::Open(disk, path);
  if (file.status().code() == Code::kNotFound) return MissingFile(path);
  GW_RETURN_IF_ERROR(file);
  const uint64_t size = file->file->size();
  if (size == bytes) return file;
  return Damaged(path, StrCat("it has ", size, " bytes, and was saved with ", bytes));
}

Status CheckDigest(const TensorFile& file, uint64_t checksum) {
  Digester digester;
  GW_RETURN_IF_ERROR(
      Stream(*file.file, 0, file.file->size(), [&](std::span<const std::byte> bytes) {
        digester.Add(bytes);
        return Status();
      }));
  if (digester.digest().checksum == checksum) return {};
  return Damaged(file.path, "it does not match its checksum in the manifest");
}

}  // namespace gradwire::checkpoint
