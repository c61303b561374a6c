// The one worker of a job: tables, messages and the scheduler's services. Given a folder, it then
// saves and restores, says so, and waits for a route that nobody registers.
#include "expect.h"

namespace {

const gw::Buffer kWord = gw::Buffer::Copy("word");

void UseSparseTables(gw::Node& node) {
  const auto table = *gw::SparseTable::Open(
      node, "users", {.dim = 2, .optimizer = gw::Sgd{.lr = 0.5}, .init = gw::Constant{.value = 1}});
  EXPECT(table.name() == "users" && table.dim() == 2);
  const Keys keys = {UINT64_MAX, 0, UINT64_MAX};
  Floats rows(6);
  EXPECT(table.Push(keys, Floats{1, 2, 3, 4, 1, 2}).ok());
  EXPECT(table.Pull(keys, rows).ok() && rows == Floats{0, -1, -0.5, -1, 0, -1});
  EXPECT(table.SetLearningRate(1).ok());
  EXPECT(table.Set(Keys{5}, Floats{8, 9}).ok() && table.Erase(Keys{0}).ok());
  EXPECT(table.PushPull(Keys{5, 0, 6}, Floats(6, 1), rows).ok());
  EXPECT(rows == Floats{7, 8, 0, 0, 0, 0});
  size_t scanned = 0;
  EXPECT(table.Scan([&](gw::SparseTable::Keys page, auto) { scanned += page.size(); }).ok());
  uint64_t held = 0;
  for (const gw::TableUsage& usage : table.Usage().value()) held += usage.rows;
  EXPECT(scanned == 4 && held == 4);

  // What an absent key reads as is part of every stored model.
  const auto first_row = [&](const char* name, gw::Initializer init, gw::WireType wire) {
    Floats row(2);
    const gw::SparseOptions options = {.dim = 2, .init = init, .seed = 7, .wire = wire};
    EXPECT(gw::SparseTable::Open(node, name, options)->Pull(Keys{1}, row).ok());
    return row;
  };
  EXPECT(first_row("normal", gw::Normal{.mean = 0, .std = 1}, gw::WireType::kFloat32) ==
         Floats{-0.253709465F, -0.722532153F});
  EXPECT(first_row("uniform", gw::Uniform{.low = -1, .high = 1}, gw::WireType::kFloat32) ==
         Floats{-0.314357281F, -0.455940247F});
  EXPECT(first_row("short", gw::Normal{}, gw::WireType::kBFloat16) ==
         Floats{-0.25390625F, -0.72265625F});
}

void UseDenseTables(gw::Node& node) {
  const auto table = *gw::DenseTable::Open(
      node, "bias", {.size = 5000, .optimizer = gw::Sum{}, .consistency = gw::Sync{}});
  Floats values(table.size());
  EXPECT(table.Set(Floats(5000, 1)).ok());
  EXPECT(node.Wait(table.PushAsync(gw::Buffer::Adopt(Floats(5000, 2)))).ok());
  EXPECT(table.Pull(values).ok() && values == Floats(5000, 1));
  EXPECT(node.Step(kWord).ok() && node.steps() == 1);
  EXPECT(table.Pull(values).ok() && values == Floats(5000, 3));
}

void UseServices(gw::Node& node) {
  EXPECT(node.Barrier({.name = "epoch", .role = gw::Role::kWorker}).ok());
  EXPECT(node.AllGather(kWord)->at(0).text() == "word");
  EXPECT(node.PutMetadata("kept", kWord).ok() && node.GetMetadata("kept")->text() == "word");
  EXPECT(node.PutMetadata("gone", {}).ok() && node.DeleteMetadata("gone").ok());
  EXPECT(node.GetMetadata("gone").status().code() == gw::Code::kNotFound);
  EXPECT(node.RegisterRoute("kept", "elsewhere:1", {.replace = true}).ok());
  EXPECT(*node.LookupRoute("kept", std::chrono::minutes(1)) == "elsewhere:1");
  EXPECT(node.RegisterRoute("gone", "elsewhere:2").ok() && node.DeleteRoute("gone").ok());
  EXPECT(node.BroadcastEvent("epoch", kWord).ok());
}

void UseMessages(gw::Node& node) {
  const gw::NodeId server = {gw::Role::kServer, 0};
  const gw::Buffer chunks = gw::Buffer::Adopt(std::vector<char>(2 << 20));
  EXPECT(node.SendMessageSync(server, "unknown", chunks).status().code() == gw::Code::kNotFound);
  EXPECT(node.Wait(node.SendAsync(server, kWord)).ok());
}

void SaveAndWait(gw::Node& node, const std::string& folder) {
  EXPECT(node.Save(folder).ok());
  const gw::Restored restored = *node.Restore(folder);
  EXPECT(restored.step == 1 && restored.state.text() == "word");
  std::cout << "saved\n" << std::flush;
  EXPECT(!node.LookupRoute("never").ok());
}

}  // namespace

int main(int argc, char** argv) {
  const auto work = [&](gw::Node& node) {
    UseSparseTables(node);
    UseDenseTables(node);
    UseServices(node);
    UseMessages(node);
    if (argc > 1) SaveAndWait(node, argv[1]);
    return gw::Status();
  };
  const gw::Status status = gw::RunProcess({.work = work, .prepare = {}});
  if (!status.ok()) std::cerr << status.ToString() << '\n';
  return status.ok() ? 0 : 1;
}
