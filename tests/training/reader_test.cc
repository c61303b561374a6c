#include "calls/operator_link.h"
#include "client/attachment.h"
#include "rpc/scoped_call.h"
#include "support/scalars.h"
#include "wire/codec.h"

namespace gradwire {
namespace {

using testing::Each;
using testing::ElementsAre;

std::vector<float> Pulled(const ReaderTable& table, const std::vector<uint64_t>& keys) {
  std::vector<float> rows(keys.size());
  EXPECT_THAT(table.Pull(keys, rows), Succeeds());
  return rows;
}

TEST(AttachedReader, SeesOnlyAppliedStepsAndFollowsAFailover) {
  TcpJob job({.workers = 1, .servers = 2, .replicas = 2});
  job.Start();
  CountTo(job.worker(), 2);
  const Reader reader = Reader::Attach(job.config).value();
  const ReaderTable total = reader.Table("total").value();
  EXPECT_THAT(reader.Table("other"), FailsWith(Code::kNotFound, "other"));
  EXPECT_THAT(PushTo(OpenTotal(job.worker()), 5), Succeeds());
  EXPECT_THAT(Pulled(total, {0}), ElementsAre(2));

  job.Kill(Server(1));
  EXPECT_THAT(job.worker().Step(), Succeeds());
  EXPECT_EQ(ValueAt(OpenTotal(job.worker())), 7);
  EXPECT_EQ(Pulled(total, FirstKeys(500))[0], 7);
  job.Finish();
  std::vector<float> row(1);
  // A lane hears of the end a moment after its server has, and may answer once more.
  Status pulled;
  Until([&] { return !(pulled = total.Pull(FirstKeys(1), row)).ok(); });
  EXPECT_THAT(pulled, FailsWith(Code::kFailedPrecondition, "has ended"));
}

// The parameter is the setting `encrypt`. These tests go around the checks of the public calls, as
// a changed program could.
class ReadOnlySecret : public testing::TestWithParam<bool> {
 protected:
  ReadOnlySecret() {
    job_.config.secret_file = folder_.path() + "/secret";
    job_.config.encrypt = GetParam();
    net::WriteSecret(job_.config.secret_file).ThrowIfError();
    job_.Start();
    own_ = job_.config;
    own_.secret_file += ".read-only";
    const auto secret = net::Secret::FromFile(*NewSystemDisk(), job_.config.secret_file);
    net::WriteSecret(own_.secret_file, secret->ReadOnlyText()).ThrowIfError();
    link_ = internal::OperatorLink::Open(own_, internal::Access::kRead).value();
  }

  // Sends `op` to the primary of its partition.
  Status Send(rpc::Method method, const ps::Op& op) {
    const Buffer answer = link_->Ask(ps::Attachment::QuestionAfter(0)).value();
    const auto reply = wire::Unpack<fb::AttachedT>(answer.text()).value();
    const cluster::View view = ps::Attachment::MembershipIn(reply).value()->view;
    internal::Context context(own_, "reader", NewNetwork(own_, internal::Access::kRead).value());
    context.identity.job = reply.job;
    const auto thread = internal::LoopThread::Create(context, {}).value();
    rpc::Message request = ps::PackRequest(op);
    request.method = method;
    rpc::ScopedCall call;
    Mailbox<Status> result;
    thread->driver.Run([&] {
      call = {thread->endpoint, view.LaneOf(view.placements.at(op.partition).copies.at(0)),
              std::move(request), own_.message_timeout,
              [&](const Result<rpc::Message>& answered) { result.Put(answered.status()); }};
    });
    Status status = result.Take();
    thread->driver.Join();
    return status;
  }

  const ScratchFolder folder_;
  TcpJob job_;
  Config own_;
  std::unique_ptr<internal::OperatorLink> link_;
};
INSTANTIATE_TEST_SUITE_P(All, ReadOnlySecret, testing::Bool());

TEST_P(ReadOnlySecret, TheSchedulerOnlyLetsItAttach) {
  for (const rpc::Method method : {rpc::Method::Abort, rpc::Method::Drain, rpc::Method::Register,
                                   rpc::Method::GetStatus, rpc::Method::PutMetadata}) {
    EXPECT_THAT(link_->Ask({method, wire::Pack(fb::ItemT{.name = "server/0"}), "ask"}),
                FailsWith(Code::kInvalidArgument, "can only read"));
  }
  EXPECT_THAT(Reader::Attach(own_), Succeeds());
  job_.Finish();
}

TEST_P(ReadOnlySecret, AServerOnlyLetsItRead) {
  const SparseTable table = SparseTable::Open(job_.worker(), "t", {}).value();
  EXPECT_THAT(PushTo(table, 3), Succeeds());
  ps::Op op{.kind = ps::ops::Drop{}, .table = store::Spec::Sparse("t", {}).id, .sequence = 100};
  for (const rpc::Method method : {rpc::Method::Table, rpc::Method::Read}) {
    for (const int writer : {0, ps::kReader}) {
      op.writer = writer;
      EXPECT_THAT(Send(method, op), FailsWith(Code::kInvalidArgument, "can only read"));
    }
  }
  op.kind = ps::ops::Describe{};
  EXPECT_THAT(Send(rpc::Method::Read, op), Succeeds());
  EXPECT_THAT(Pulled(Reader::Attach(own_)->Table("t").value(), {0}), ElementsAre(3));
  job_.Finish();
}

class FollowingReader : public testing::Test {
 protected:
  // Writes `value` to some of the rows, among which are those of `watched_`, and saves.
  void Save(float value, size_t rows) {
    EXPECT_THAT(table_.Set(FirstKeys(rows), std::vector(rows, value)), Succeeds());
    EXPECT_THAT(node_.Save(folder_.path(), {}, nullptr, SaveMode::kIncremental), Succeeds());
  }

  const ScratchFolder folder_;
  const std::unique_ptr<LocalCluster> cluster_ = LocalCluster::Start({.partitions = 4}).value();
  Node& node_ = cluster_->worker(0);
  const SparseTable table_ = SparseTable::Open(node_, "t", {}).value();
  const std::vector<uint64_t> watched_ = FirstKeys(300);
};

TEST_F(FollowingReader, NeverMixesTwoCheckpointsInAPullOrAScan) {
  constexpr int kSaves = 12;
  Save(0, 2000);
  const Reader reader = Reader::OpenCheckpoint(folder_.path(), {.follow = true}).value();
  const ReaderTable table = reader.Table("t").value();
  const auto watch = [&](bool scans) {
    for (std::vector<float> rows = {0}; rows[0] < kSaves && !HasFailure();) {
      rows = Pulled(table, watched_);
      const auto copy = [&](ReaderTable::Keys keys, std::span<const float> values) {
        for (size_t i = 0; i < keys.size(); ++i) {
          if (keys[i] < rows.size()) rows[keys[i]] = values[i];
        }
      };
      EXPECT_TRUE(!scans || table.Scan(copy).ok());
      EXPECT_THAT(rows, Each(rows[0]));
    }
  };
  const std::jthread puller(watch, false);
  const std::jthread scanner(watch, true);
  for (int save = 1; save <= kSaves; ++save) {
    Save(static_cast<float>(save), watched_.size());
    Until([&] { return Pulled(table, {0})[0] == static_cast<float>(save); });
  }
}

TEST_F(FollowingReader, StaysWhileItIsPinned) {
  Save(1, 10);
  const Reader reader = Reader::OpenCheckpoint(folder_.path(), {.follow = true}).value();
  const ReaderTable table = reader.Table("t").value();
  auto pin = reader.Pin();
  Save(2, 10);
  EXPECT_THAT(reader.Refresh(), FailsWith(Code::kFailedPrecondition, "pinned"));
  const auto other = std::async(std::launch::async, [&] { return reader.Refresh(); });
  EXPECT_EQ(other.wait_for(std::chrono::milliseconds(100)), std::future_status::timeout);
  EXPECT_THAT(Pulled(table, {0}), ElementsAre(1));
  pin.reset();
  other.wait();
  EXPECT_THAT(Pulled(table, {0}), ElementsAre(2));
  reader.Close();
  EXPECT_THAT(reader.Tables(), FailsWith(Code::kFailedPrecondition, "closed"));
}

}  // namespace
}  // namespace gradwire
