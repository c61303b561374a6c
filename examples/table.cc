// Pushes gradients to two rows of a table and reads them back, alone or as a worker of any job.
#include <gradwire/gradwire.h>

#include <iostream>

namespace gw = gradwire;

gw::Status Work(gw::Node& node) {
  auto users = gw::SparseTable::Open(node, "users", {.dim = 2, .optimizer = gw::Sgd{.lr = 0.5}});
  if (!users.ok()) return users.status();

  const std::vector<uint64_t> keys = {7, 1'000'000'000'000};
  const std::vector<float> gradients = {1, 2, 3, 4};
  std::vector<float> rows(4);
  gw::Status status = users->PushPull(keys, gradients, rows);
  if (status.ok()) std::cout << "user 7 is " << rows[0] << ", " << rows[1] << '\n';
  return status;
}

int main() {
  const gw::Status status = gw::RunProcess({.work = Work});
  if (!status.ok()) std::cerr << status.ToString() << '\n';
  return status.ok() ? 0 : 1;
}
