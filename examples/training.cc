// Draws three rows towards 1 in synchronous steps, and saves them to the folder that its argument
// names. Run again, it goes on from there.
#include <gradwire/gradwire.h>

#include <iostream>

namespace gw = gradwire;

// RunProcess turns an exception into the failure of the job.
gw::Status Train(gw::Node& node, const std::string& folder) {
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
  for (int batch = 0; batch < 50; ++batch) {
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
  const gw::Status status =
      gw::RunProcess({.work = [&](gw::Node& node) { return Train(node, folder); }});
  if (!status.ok()) std::cerr << status.ToString() << '\n';
  return status.ok() ? 0 : 1;
}
