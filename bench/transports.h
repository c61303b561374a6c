// The values of --transport, and the settings that each gives Gradwire.
#pragma once

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>
#include <vector>

#include "gradwire/config.h"

namespace gradwire::bench {

struct Transport {
  const char* name;
  bool share_memory;
  DirectLinks direct_links;
};

inline constexpr std::array<Transport, 4> kTransports = {{{"tcp", false, DirectLinks::kTables},
                                                          {"direct", false, DirectLinks::kAll},
                                                          {"zeromq", false, DirectLinks::kNone},
                                                          {"shm", true, DirectLinks::kTables}}};

inline std::vector<std::string> TransportNames() {
  std::vector<std::string> names(kTransports.size());
  std::ranges::transform(kTransports, names.begin(), &Transport::name);
  return names;
}

inline Transport FindTransport(const std::string& name) {
  for (const Transport& transport : kTransports) {
    if (transport.name == name) return transport;
  }
  throw std::invalid_argument("there is no transport called " + name);
}

// A job that may share memory is "auto", since only its nodes on one host do.
inline std::string TransportOfJob(const Config& config) {
  if (config.share_memory) return "auto";
  return std::ranges::find(kTransports, config.direct_links, &Transport::direct_links)->name;
}

}  // namespace gradwire::bench
