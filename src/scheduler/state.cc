#include "scheduler/state.h"

#include <array>
#include <cstring>

#include "base/hash.h"
#include "wire/codec.h"

namespace gradwire::scheduler {
namespace {

struct FileHeader {
  std::array<char, 8> magic = {'G', 'W', 'S', 'T', 'A', 'T', 'E', '\n'};
  uint64_t version = kStateFormatVersion;
  uint64_t checksum = 0;
};

std::unique_ptr<fb::ItemT> NewItem(const std::string& name, std::string_view value, NodeId node) {
  auto item = std::make_unique<fb::ItemT>();
  item->name = name;
  item->value = wire::ToBytes(value);
  item->node = wire::PackNode(node);
  return item;
}

// Everyone at an all-gather has the same answer, which is stored once.
void EncodeAnswers(const State& state, fb::StoredStateT& stored) {
  std::map<const void*, fb::KeptAnswerT*> shared;
  for (const auto& [node, answers] : state.answers) {
    for (const auto& [call, answer] : answers.by_call) {
      const std::string_view body = answer.ok() ? answer->text() : answer.status().message();
      fb::KeptAnswerT*& kept = shared[body.data()];
      if (kept == nullptr) {
        kept = stored.answers.emplace_back(std::make_unique<fb::KeptAnswerT>()).get();
        kept->code = static_cast<uint8_t>(answer.status().code());
        kept->body = wire::ToBytes(body);
      }
      kept->nodes.push_back(wire::PackNode(node));
      kept->calls.push_back(call);
    }
  }
  for (const auto& [node, member] : state.view.members) {
    const auto answers = state.answers.find(node);
    stored.watermarks.push_back(answers == state.answers.end() ? 0 : answers->second.watermark);
  }
}

bool DecodeAnswers(const fb::StoredStateT& stored, State& state) {
  if (stored.watermarks.size() != state.view.members.size()) return false;
  auto watermark = stored.watermarks.begin();
  for (const auto& [node, member] : state.view.members)
    state.answers[node].watermark = *watermark++;
  for (const auto& kept : stored.answers) {
    if (kept->nodes.size() != kept->calls.size()) return false;
    const std::string_view body = wire::ToText(kept->body);
    const Result<Buffer> answer =
        kept->code == 0 ? Result<Buffer>(Buffer::Copy(body)) : wire::UnpackStatus(kept->code, body);
    for (size_t i = 0; i < kept->nodes.size(); ++i) {
      state.answers[wire::UnpackNode(kept->nodes[i])].by_call.emplace(kept->calls[i], answer);
    }
  }
  return true;
}

}  // namespace

std::string State::Encode() const {
  fb::StoredStateT stored;
  stored.job = job;
  stored.view = std::make_unique<fb::ChangesT>(view.Since(0));
  for (const auto& [key, value] : metadata)
    stored.metadata.push_back(NewItem(key, value.text(), {}));
  for (const auto& [actor, route] : routes) {
    stored.routes.push_back(NewItem(actor, route.address, route.owner));
  }
  EncodeAnswers(*this, stored);

  const Buffer body = wire::Pack(stored);
  const FileHeader header{.checksum = HashBytes(body.text())};
  return std::string(reinterpret_cast<const char*>(&header), sizeof header).append(body.text());
}

Result<State> State::Decode(std::string_view file) {
  const Status damaged(Code::kDataLoss, "it is damaged; remove it to start the job afresh");
  FileHeader header;
  if (file.size() < sizeof header) return damaged;
  std::memcpy(&header, file.data(), sizeof header);
  if (header.magic != FileHeader().magic) return damaged;
  if (header.version != kStateFormatVersion) {
    return Fail(Code::kFailedPrecondition, "it has format version ", header.version,
                ", and this release reads version ", kStateFormatVersion, "; use a newer Gradwire");
  }
  const Buffer body = Buffer::Copy(file.substr(sizeof header));
  if (HashBytes(body.text()) != header.checksum) return damaged;
  const auto stored = wire::Unpack<fb::StoredStateT>(body.text());

  State state;
  if (!stored.ok() || !stored->view || !state.view.Apply(*stored->view).ok() ||
      !DecodeAnswers(*stored, state)) {
    return damaged;
  }
  state.job = stored->job;
  for (const auto& item : stored->metadata) {
    state.metadata[item->name] = Buffer::Copy(wire::ToText(item->value));
  }
  for (const auto& item : stored->routes) {
    state.routes[item->name] = {std::string(wire::ToText(item->value)),
                                wire::UnpackNode(item->node)};
  }
  return state;
}

}  // namespace gradwire::scheduler
