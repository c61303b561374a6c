#include "scheduler/state.h"

#include <array>
#include <cstring>
#include <optional>

#include "base/hash.h"
#include "cluster/scheduler_client.h"
#include "wire/codec.h"

namespace gradwire::scheduler {
namespace {

struct FileHeader {
  std::array<char, 8> magic = {'G', 'W', 'S', 'T', 'A', 'T', 'E', '\n'};
  uint64_t version = kStateFormatVersion;
};

template <typename Header>
std::string_view BytesOf(const Header& header) {
  return {reinterpret_cast<const char*>(&header), sizeof header};
}

struct RecordHeader {
  uint64_t OwnChecksum() const { return HashBytes(BytesOf(*this).substr(0, 16)); }

  uint64_t size = 0;
  uint64_t body_checksum = 0;
  uint64_t own_checksum = 0;
};

std::optional<RecordHeader> RecordAt(std::string_view file, size_t at) {
  RecordHeader header;
  if (file.size() < at + sizeof header) return {};
  std::memcpy(&header, &file[at], sizeof header);
  return header.own_checksum == header.OwnChecksum() ? std::optional(header) : std::nullopt;
}

// All nodes at an all-gather share one answer, which is stored only once.
void EncodeAnswers(const State& state, const std::set<NodeId>& nodes, fb::StoredStateT& stored) {
  const Answers none;
  std::map<const void*, fb::KeptAnswerT*> shared;
  for (const NodeId node : nodes) {
    const Answers& answers = state.answers.contains(node) ? state.answers.at(node) : none;
    wire::Append(stored.callers, {.node = wire::PackNode(node),
                                  .watermark = answers.watermark,
                                  .open = {answers.open.begin(), answers.open.end()}});
    for (const auto& [call, answer] : answers.by_call) {
      const std::string_view body = answer.ok() ? answer->text() : answer.status().message();
      fb::KeptAnswerT*& kept = shared[body.data()];
      if (kept == nullptr) {
        kept = &wire::Append(stored.answers, {.code = static_cast<uint8_t>(answer.status().code()),
                                              .body = wire::ToBytes(body)});
      }
      kept->nodes.push_back(wire::PackNode(node));
      kept->calls.push_back(call);
    }
  }
}

bool DecodeAnswers(const fb::StoredStateT& stored, State& state) {
  for (const auto& caller : stored.callers) {
    state.answers[wire::UnpackNode(caller->node)] = {
        .watermark = caller->watermark, .open = {caller->open.begin(), caller->open.end()}};
  }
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

bool ApplyRecord(std::string_view body, State& state) {
  const Buffer aligned = Buffer::Copy(body);
  const auto stored = wire::Unpack<fb::StoredStateT>(aligned.text());
  if (!stored.ok() || !stored->view || !state.view.Apply(*stored->view).ok()) return false;
  state.job = stored->job;
  for (const auto& item : stored->metadata) {
    state.metadata[item->name] = Buffer::Copy(wire::ToText(item->value));
  }
  for (const auto& item : stored->routes) {
    state.routes[item->name] = {std::string(wire::ToText(item->value)),
                                wire::UnpackNode(item->node)};
  }
  for (const std::string& key : stored->deleted_metadata) state.metadata.erase(key);
  for (const std::string& actor : stored->deleted_routes) state.routes.erase(actor);
  if (stored->course) state.course = *stored->course;
  for (const auto& meeting : stored->meetings) {
    const size_t participants = meeting->nodes.size();
    if (meeting->turns.size() != participants || meeting->steps.size() != participants ||
        meeting->sites.size() != participants || meeting->overwrote.size() != participants) {
      return false;
    }
    state.meetings[meeting->number] = *meeting;
  }
  for (const uint64_t number : stored->deleted_meetings) state.meetings.erase(number);
  return DecodeAnswers(*stored, state);
}

}  // namespace

void Answers::Trim(const fb::CallHeadT& head) {
  std::set<uint64_t> still_open(open.lower_bound(head.watermark), open.end());
  for (const uint64_t call : head.open) {
    if (!Closed(call) && still_open.size() < 2 * cluster::kListedCalls) still_open.insert(call);
  }
  open = std::move(still_open);
  watermark = std::max(watermark, head.watermark);
  for (auto next = by_call.begin(); next != by_call.end() && next->first < watermark;) {
    next = Closed(next->first) ? by_call.erase(next) : std::next(next);
  }
}

std::string State::Encode() const {
  Edits all{.course = true};
  for (const auto& [number, meeting] : meetings) all.meetings.insert(number);
  for (const auto& [id, member] : view.members) all.members.push_back(id);
  for (const auto& [key, value] : metadata) all.metadata.insert(key);
  for (const auto& [actor, route] : routes) all.routes.insert(actor);
  for (const auto& [node, kept] : answers) all.answers.insert(node);
  return std::string(BytesOf(FileHeader())) + Encode(all);
}

std::string State::Encode(const Edits& edits) const {
  fb::StoredStateT stored;
  stored.job = job;
  stored.view = std::make_unique<fb::ChangesT>(view.Since(edits.since, edits.members));
  for (const std::string& key : edits.metadata) {
    if (const auto found = metadata.find(key); found != metadata.end()) {
      wire::Append(stored.metadata, {.name = key, .value = wire::ToBytes(found->second.text())});
    } else {
      stored.deleted_metadata.push_back(key);
    }
  }
  for (const std::string& actor : edits.routes) {
    if (const auto found = routes.find(actor); found != routes.end()) {
      const auto& [address, owner] = found->second;
      wire::Append(stored.routes,
                   {.name = actor, .value = wire::ToBytes(address), .node = wire::PackNode(owner)});
    } else {
      stored.deleted_routes.push_back(actor);
    }
  }
  EncodeAnswers(*this, edits.answers, stored);
  if (edits.course) stored.course = std::make_unique<fb::CourseT>(course);
  for (const uint64_t number : edits.meetings) {
    if (const auto found = meetings.find(number); found != meetings.end()) {
      wire::Append(stored.meetings, found->second);
    } else {
      stored.deleted_meetings.push_back(number);
    }
  }

  const Buffer body = wire::Pack(stored);
  RecordHeader header{body.size(), HashBytes(body.text())};
  header.own_checksum = header.OwnChecksum();
  return std::string(BytesOf(header)).append(body.text());
}

Result<State> State::Decode(std::string_view file) {
  const Status damaged(Code::kDataLoss, "it is damaged; remove it to start the job afresh");
  FileHeader header;
  if (file.size() < sizeof header) return damaged;
  std::memcpy(&header, file.data(), sizeof header);
  if (header.magic != FileHeader().magic) return damaged;
  if (header.version == 0 || header.version > kStateFormatVersion) {
    return Fail(Code::kFailedPrecondition, "it has format version ", header.version,
                ", and this release reads up to ", kStateFormatVersion, "; use a newer Gradwire");
  }

  State state;
  size_t at = sizeof header;
  std::optional<RecordHeader> record;
  while ((record = RecordAt(file, at))) {
    const std::string_view body = file.substr(at + sizeof *record, record->size);
    if (body.size() != record->size || HashBytes(body) != record->body_checksum) break;
    if (!ApplyRecord(body, state)) return damaged;
    at += sizeof *record + body.size();
  }
  // Only the last append may be torn. The first record was synced before the file got its name, and
  // every other record was synced before the next was written.
  if (at == sizeof header) return damaged;
  if (record && record->size < file.size() - at - sizeof *record) return damaged;
  for (; !record && at < file.size(); ++at) {
    if (RecordAt(file, at)) return damaged;
  }
  return state;
}

}  // namespace gradwire::scheduler
