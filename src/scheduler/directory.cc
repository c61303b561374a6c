#include "scheduler/directory.h"

#include "base/limits.h"
#include "wire/codec.h"

namespace gradwire::scheduler {
namespace {

size_t EntryBytes(std::string_view name, size_t value_bytes) {
  return 64 + name.size() + value_bytes;
}

Status NoMetadata(const std::string& key) {
  return Fail(Code::kNotFound, "there is no metadata under ", Quote(key));
}

}  // namespace

Directory::Directory(Journal& journal) : journal_(journal), state_(journal.state()) {
  for (const auto& [key, value] : state_.metadata) bytes_ += EntryBytes(key, value.size());
  for (const auto& [actor, route] : state_.routes) {
    bytes_ += EntryBytes(actor, route.address.size());
    by_owner_.emplace(route.owner, actor);
  }
}

void Directory::PutMetadata(const Inquiry& call, const fb::ItemT& item) {
  const auto old = state_.metadata.find(item.name);
  const bool exists = old != state_.metadata.end();
  if (exists && !item.replace) return journal_.Reply(call, old->second);
  const Status room = Resize(exists ? EntryBytes(item.name, old->second.size()) : 0,
                             EntryBytes(item.name, item.value.size()));
  if (!room.ok()) return journal_.Answer(call, room);
  const Buffer& value = state_.metadata[item.name] = Buffer::Copy(wire::ToText(item.value));
  journal_.Change().metadata.insert(item.name);
  journal_.Answer(call, item.replace ? Buffer() : value);
}

void Directory::GetMetadata(const Inquiry& call, const fb::ItemT& item) {
  const auto found = state_.metadata.find(item.name);
  if (found == state_.metadata.end()) return journal_.Reply(call, NoMetadata(item.name));
  journal_.Reply(call, found->second);
}

void Directory::DeleteMetadata(const Inquiry& call, const fb::ItemT& item) {
  const auto entry = state_.metadata.extract(item.name);
  if (entry.empty()) return journal_.Answer(call, NoMetadata(item.name));
  bytes_ -= EntryBytes(item.name, entry.mapped().size());
  journal_.Change().metadata.insert(item.name);
  journal_.Answer(call, Buffer());
}

void Directory::RegisterRoute(const Inquiry& call, const fb::ItemT& item) {
  const Route route{std::string(wire::ToText(item.value)), call.node()};
  const auto old = state_.routes.find(item.name);
  const bool exists = old != state_.routes.end();
  if (exists && old->second.address == route.address) return journal_.Answer(call, Buffer());
  if (exists && !item.replace) {
    return journal_.Answer(
        call, Fail(Code::kAlreadyExists, old->second.owner, " has registered ", Quote(item.name),
                   " at ", old->second.address, "; ask to replace it, or use another id"));
  }
  const Status room = Resize(0, EntryBytes(item.name, route.address.size()));
  if (!room.ok()) return journal_.Answer(call, room);
  if (exists) EraseRoute(old);
  state_.routes[item.name] = route;
  by_owner_.emplace(route.owner, item.name);
  journal_.Change().routes.insert(item.name);
  journal_.Answer(call, Buffer());

  const auto [first, last] = lookups_.equal_range(item.name);
  for (auto lookup = first; lookup != last; ++lookup)
    journal_.Reply(lookup->second, Describe(route));
  lookups_.erase(first, last);
}

void Directory::LookupRoute(const Inquiry& call, const fb::ItemT& item) {
  const auto found = state_.routes.find(item.name);
  if (found != state_.routes.end()) return journal_.Reply(call, Describe(found->second));
  lookups_.emplace(item.name, call);
}

void Directory::DeleteRoute(const Inquiry& call, const fb::ItemT& item) {
  const auto found = state_.routes.find(item.name);
  if (found == state_.routes.end()) {
    return journal_.Answer(call, Fail(Code::kNotFound, "there is no route to ", Quote(item.name)));
  }
  EraseRoute(found);
  journal_.Answer(call, Buffer());
}

void Directory::DropRoutesOf(NodeId node) {
  for (auto next = by_owner_.lower_bound({node, ""});
       next != by_owner_.end() && next->first == node;) {
    EraseRoute(state_.routes.find(next++->second));
  }
}

void Directory::ReleaseHeld(Time time) {
  std::erase_if(lookups_, [&](const auto& lookup) {
    if (lookup.second.received < time) journal_.AskAgain(lookup.second, "any node to register it");
    return lookup.second.received < time;
  });
}

Buffer Directory::Describe(const Route& route) const {
  const cluster::MemberRecord* owner = state_.view.Find(route.owner);
  const bool at_owner =
      owner != nullptr && cluster::InboxOf(*owner).address.ToString() == route.address;
  return wire::Pack(fb::RouteFoundT{
      .address = route.address, .owner = wire::PackNode(route.owner), .at_owner = at_owner});
}

Status Directory::Resize(size_t before, size_t after) {
  if (bytes_ - before + after > limits::kDirectoryBytes) {
    return Fail(Code::kResourceExhausted,
                "the job's metadata and routes have reached their limit of ",
                limits::kDirectoryBytes / limits::kMiB, " MiB; delete some, or use a table");
  }
  bytes_ += after - before;
  return {};
}

void Directory::EraseRoute(std::map<std::string, Route>::iterator route) {
  bytes_ -= EntryBytes(route->first, route->second.address.size());
  by_owner_.erase({route->second.owner, route->first});
  journal_.Change().routes.insert(route->first);
  state_.routes.erase(route);
  state_.view.summary.routes_version = journal_.ChangeView();
}

}  // namespace gradwire::scheduler
