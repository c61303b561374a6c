// Stories about what shares a request: calls on several tables, a step, and a lane's log entries.
#include "sim/story.h"

namespace gradwire::sim {
namespace {

class BatchStory : public Story {
 protected:
  // Counts the requests of one method that one host sends to another from now on.
  const int& Count(rpc::Method method, const std::string& from, const std::string& to) {
    network_.Hold(from, to, [this, method](const net::Frames& frames) {
      wire::ReadMessage message;
      wire::ReadFrames(frames, message).ThrowIfError();
      for (const wire::ReadEntry& read : message.entries) {
        requests_ += read.entry->method() == method && read.entry->kind() == fb::EntryKind::Request;
      }
      return false;
    });
    return requests_;
  }

 private:
  int requests_ = 0;
};

TEST_F(BatchStory, CallsOnSeveralTablesShareARequestWithTheirStep) {
  Begin({.workers = 1, .servers = 1});
  const int& requests = Count(rpc::Method::Table, "w0", "s0");
  Push(0, kSync, 1);  // This goes at once, and the others gather behind it.
  for (int i = 0; i < 5; ++i) {
    Push(0, kSync, 10);
    Push(0, kAsync, 1);
  }
  Succeed(worker(0).Step("state"));
  EXPECT_EQ(requests, 2);
  EXPECT_EQ(Read(0, kSync), All(51));
  EXPECT_EQ(Read(0, kAsync), All(5));
}

TEST_F(BatchStory, AStepGoesWithAnAsynchronousPullThatIsThenRetried) {
  Begin({.workers = 1, .servers = 1});
  network_.Cut("s0", "w0", kHeartbeatTimeout / 2);
  Push(0, kSync, 1);
  Push(0, kAsync, 2);
  const Future pull = worker(0).Pull(kAsync, kRows);
  const Future step = worker(0).Step();
  Pass(kHeartbeatTimeout / 4);
  ASSERT_EQ(ReadServers(job_).At(kSync, kRows), All(1)) << "the step did not go with the pull";
  Succeed(step);
  EXPECT_TRUE(pull.done());
  Succeed(pull);
  EXPECT_EQ(Read(0, kAsync), All(2));
}

TEST_F(BatchStory, APullThatWaitsHoldsUpNoOtherCall) {
  Begin({.workers = 2, .servers = 1});
  TakeStep(0, 1);
  const Time began = simulation_.Now();
  Push(0, kAsync, 1);
  const Future pull = worker(0).Pull(kSync, kRows);
  Succeed(Push(0, kAsync, 1));
  EXPECT_LT(simulation_.Now() - began, kHeartbeatTimeout / 100);
  EXPECT_FALSE(pull.done());
}

TEST_F(BatchStory, AStepWhoseAnswerIsLostIsTakenOnce) {
  Begin({.workers = 1, .servers = 1});
  network_.Cut("s0", "w0", kHeartbeatTimeout / 2);
  Push(0, kSync, 1);
  const Future step = worker(0).Step();
  Pass(kHeartbeatTimeout / 4);
  ASSERT_EQ(ReadServers(job_).At(kSync, kRows), All(1)) << "the step did not go with its push";
  Succeed(step);
  TakeStep(0, 10);
  EXPECT_EQ(Read(0, kSync), All(11));
  EXPECT_EQ(worker(0).steps(), 2);
}

TEST_F(BatchStory, AStepIsNotSealedBehindAPushThatIsLost) {
  Begin({.workers = 1, .servers = 1});
  network_.Cut("w0", "s0", Duration(1));
  Push(0, kSync, 1);
  Succeed(worker(0).Step());
  EXPECT_EQ(Read(0, kSync), All(1));
}

TEST_F(BatchStory, WithTwoLanesAStepWaitsForBoth) {
  Begin({.workers = 1, .servers = 2});
  HoldFrom(fb::OpKind::Push, "w0", "s1");
  Push(0, kSync, 1);
  const Future step = worker(0).Step();
  Pass(kHeartbeatTimeout / 4);
  EXPECT_EQ(ReadServers(job_).At(kSync, kRows), All(0));
  network_.Release("w0", "s1");
  Succeed(step);
  EXPECT_EQ(Read(0, kSync), All(1));
}

TEST_F(BatchStory, ARequestMakesOneAppendForEachBackupLane) {
  Begin({.workers = 1, .servers = 2, .partitions = 8, .replicas = 2});
  const int& appends = Count(rpc::Method::Append, "s0", "s1");
  Succeed(worker(0).Step());
  EXPECT_EQ(appends, 1);
  AuditCopies(job_);
}

}  // namespace
}  // namespace gradwire::sim
