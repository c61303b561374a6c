// `gradwire log why` on simulated jobs, whose faults are known. GRADWIRE_WHY_SEED=N prints one
// job's log.
#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>

#include "why/faults.h"

namespace gradwire::sim {
namespace {

// What was done to one job, and what is wrong with the diagnosis, if anything.
struct Case {
  std::vector<std::string> faults;
  std::string mistake;
};

std::string RootOf(const logs::Diagnosis& diagnosis) {
  if (diagnosis.causes.empty()) return "no cause";
  const logs::Finding& root = diagnosis.causes.front();
  return StrCat(root.kind, " of ", root.node, ": ", root.message);
}

void SurviveFaults(LoggedJob& job, int count, Case& tried) {
  job.Recover();
  while (count > 0) {
    const PassingFault& fault = PassingFaults()[job.random().Next() % PassingFaults().size()];
    job.Pass(job.random().UpTo(job.heartbeat()));
    if (!fault.strike(job)) continue;
    tried.faults.emplace_back(fault.name);
    job.Recover();
    --count;
  }
}

Truth Doom(LoggedJob& job, Case& tried) {
  Random& random = job.random();
  if (random.Chance(0.05)) {
    const NodeId absent{random.Chance(0.5) ? Role::kServer : Role::kWorker, 0};
    tried.faults.emplace_back("a node that never starts");
    job.StartAll(absent);
    return {{"never_started"}, {absent}};
  }
  job.StartAll();
  SurviveFaults(job, random.Between(0, 2), tried);
  job.Pass(random.UpTo(job.heartbeat()));
  while (true) {
    const FatalFault& fault = FatalFaults()[random.Next() % FatalFaults().size()];
    if (auto truth = fault.strike(job)) {
      tried.faults.emplace_back(fault.name);
      return *truth;
    }
  }
}

// The user runs `why` while the job hangs, after cancelling it, or after it has ended.
void FailOrHang(LoggedJob& job, Case& tried) {
  const Truth truth = Doom(job, tried);
  const int user = job.random().Between(0, 2);
  job.Pass(user == 0 ? 60 * job.heartbeat() : (3 * job.heartbeat()) + std::chrono::seconds(8));
  if (user == 1) {
    tried.faults.emplace_back("a cancel");
    for (const NodeId id : job.Nodes()) job.Signal(id);
    job.Pass(job.heartbeat());
    for (const NodeId id : job.Nodes()) job.Kill(id);
  }
  const auto diagnosis = job.Diagnose(job.Nodes().empty() ? std::chrono::hours(1) : Duration());
  const auto named = [&](NodeId id) { return id.ToString() == diagnosis.causes[0].node; };
  if (diagnosis.causes.empty() || !truth.kinds.contains(diagnosis.causes[0].kind) ||
      !(truth.nodes.empty() || std::ranges::any_of(truth.nodes, named))) {
    tried.mistake =
        StrCat("it is ", Join(truth.kinds), " of ", Join(truth.nodes), ", not ", RootOf(diagnosis));
  }
}

// The user runs `why` while the job goes on, and again after its end.
void Survive(LoggedJob& job, Case& tried) {
  job.StartAll();
  SurviveFaults(job, job.random().Between(1, 3), tried);
  job.Pass(job.heartbeat());
  if (const auto running = job.Diagnose(); !running.causes.empty())
    tried.mistake = "it is running, and has " + RootOf(running);
  Require(job.Finish(), "the job did not end well");
  if (const auto ended = job.Diagnose(std::chrono::hours(1)); !ended.causes.empty())
    tried.mistake = "it has finished, and has " + RootOf(ended);
}

// Prints each mistake, and returns their number.
int CountMistakes(void (*run)(LoggedJob&, Case&), uint64_t jobs) {
  const char* chosen = std::getenv("GRADWIRE_WHY_SEED");
  int mistakes = 0;
  for (uint64_t seed = 1; seed <= jobs; ++seed) {
    if (chosen != nullptr && chosen != StrCat(seed)) continue;
    LoggedJob job(seed);
    Case tried;
    try {
      run(job, tried);
    } catch (const std::exception& error) {
      tried.mistake = error.what();
    }
    if (chosen != nullptr) std::cout << job.log();
    if (tried.mistake.empty()) continue;
    ++mistakes;
    std::cout << "seed " << seed << ", after " << Join(tried.faults) << ": " << tried.mistake
              << "\n";
  }
  return mistakes;
}

TEST(Why, NamesTheRootCause) { EXPECT_LE(CountMistakes(FailOrHang, 100), 1); }

TEST(Why, NamesNoCauseInAJobThatSurvives) { EXPECT_EQ(CountMistakes(Survive, 100), 0); }

class WhyAtScale : public testing::Test {
  void SetUp() override {
    if (std::getenv("GRADWIRE_LONG_TESTS") == nullptr) GTEST_SKIP() << "a long test";
  }
};

TEST_F(WhyAtScale, NamesTheRootCause) { EXPECT_LE(CountMistakes(FailOrHang, 1000), 10); }

TEST_F(WhyAtScale, NamesNoCauseInAJobThatSurvives) { EXPECT_EQ(CountMistakes(Survive, 1000), 0); }

}  // namespace
}  // namespace gradwire::sim
