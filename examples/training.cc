// Draws three rows towards 1 in synchronous steps: `training [FOLDER [STEPS]]`. It saves to FOLDER,
// and goes on from there when it is run again. STEPS is the total of all runs.
#include <gradwire/gradwire.h>

#include <iostream>
#include <string>

namespace gw = gradwire;

// RunProcess turns an exception into the failure of the job.
gw::Status Train(gw::Node& node, const std::string& folder, uint64_t steps) {
  const gw::SparseOptions options = {.dim = 4,
                                     .optimizer = gw::Adagrad{.lr = 0.5},
                                     .init = gw::Normal{.std = 0.01},
                                     .consistency = gw::Sync{},
                                     .evict_idle_steps = 100'000};
  const gw::SparseTable users = gw::SparseTable::Open(node, "users", options).value();

  const gw::Status restored = node.Restore(folder).status();
  if (restored.code() != gw::Code::kNotFound) restored.ThrowIfError();

  const std::vector<uint64_t> keys = {3, 1, 2};
  std::vector<float> rows(keys.size() * users.dim());
  while (node.steps() < steps) {  // The count goes on after a restore or a restart.
    users.Pull(keys, rows).ThrowIfError();
    for (float& value : rows) value -= 1;  // Now the gradient.
    const gw::RequestId push = users.PushAsync(keys, rows);
    node.Step().ThrowIfError();
    node.Wait(push).status().ThrowIfError();
  }
  node.Save(folder).ThrowIfError();

  users.Pull(keys, rows).ThrowIfError();
  if (node.rank() == 0) std::cout << "step " << node.steps() << ": " << rows[0] << '\n';
  return {};
}

int main(int argc, char** argv) {
  const std::string folder = argc > 1 ? argv[1] : "checkpoints";
  const uint64_t steps = argc > 2 ? std::stoull(argv[2]) : 50;
  const gw::Status status =
      gw::RunProcess({.work = [&](gw::Node& node) { return Train(node, folder, steps); }});
  if (!status.ok()) std::cerr << status.ToString() << '\n';
  return status.ok() ? 0 : 1;
}
