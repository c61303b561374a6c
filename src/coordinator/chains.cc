#include "coordinator/chains.h"

#include <algorithm>

#include "base/limits.h"
#include "checkpoint/series.h"

namespace gradwire::ps {

const Chains::Chain* Chains::Find(const std::string& folder) const {
  const auto found = std::ranges::find(chains_, folder, &Chain::folder);
  return found == chains_.end() ? nullptr : &*found;
}

std::vector<checkpoint::Base> Chains::BasesIn(const std::string& folder) const {
  const Chain* chain = Find(folder);
  if (chain == nullptr || chain->links.size() >= limits::kChainLinks) return {};
  return chain->links;
}

std::vector<uint64_t> Chains::LastSaves() const {
  std::vector<uint64_t> saves;
  saves.reserve(chains_.size());
  for (const Chain& chain : chains_) saves.push_back(chain.links.front().save.save);
  return saves;
}

// The save spares `whole - incremental`, and a read then takes `chain + incremental - whole` more.
bool Chains::IsWorthExtending(const std::string& folder, Sizes sizes) const {
  const Chain* chain = Find(folder);
  return chain != nullptr && chain->bytes + (2 * sizes.incremental) < 2 * sizes.whole;
}

void Chains::NoteSaved(const std::string& folder, const std::string& entry,
                       const checkpoint::Manifest& manifest, Sizes sizes) {
  Chain chain{folder, {{checkpoint::PlaceOf(entry), manifest.lineage.front()}}, sizes.whole};
  if (const Chain* before = Find(folder); before != nullptr && !manifest.bases.empty()) {
    chain.links.insert(chain.links.end(), manifest.bases.begin(), manifest.bases.end());
    chain.bytes = before->bytes + sizes.incremental;
  }
  chains_.remove_if([&](const Chain& other) { return other.folder == folder; });
  chains_.push_front(std::move(chain));
  if (chains_.size() > limits::kIncrementalFolders) chains_.pop_back();
}

}  // namespace gradwire::ps
