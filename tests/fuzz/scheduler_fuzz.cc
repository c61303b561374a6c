// What the nodes of a job, and a stranger, may say to its scheduler. The first record picks the
// job.
#include "fuzz/job.h"
#include "wire/codec.h"

namespace gradwire::fuzz {
namespace {

enum Setup : uint8_t { kStarted = 1, kRecoverable = 2, kSaves = 4, kWaits = 8, kDrops = 16 };
enum Speaker : uint8_t { kWorker0, kWorker1, kServer0, kServer1, kStranger, kSpeakers };
enum SchedulerOption : uint8_t { kRestartFirst = 1, kDieAfter = 2 };

// This process calls itself worker/1, and listens, but has not registered.
class Stranger final : public sim::NodeProcess {
 public:
  explicit Stranger(Job& job) : NodeProcess(job.simulation, job.network, {.rank = 1}, "stranger") {
    Expect(NewLoop().loop().transport().Listen({"stranger", 1}, 0).ok());
  }
};

bool RunScheduler(std::string_view input) {
  const Inputs records = SplitRecords(input);
  if (records.empty() || records[0].empty()) return false;
  const auto has = [&](Setup setup) { return (records[0][0] & setup) != 0; };
  Job job({.workers = 2,
           .servers = 2,
           .partitions = 2,
           .replicas = 2,
           .lanes = 1,
           .start_timeout = std::chrono::seconds(30),
           .lost_timeout = std::chrono::seconds(20),
           .on_worker_loss = has(kWaits)   ? WorkerLoss::kWait
                             : has(kDrops) ? WorkerLoss::kDrop
                                           : WorkerLoss::kFail,
           .recovery_path = has(kRecoverable) ? "/state" : "",
           .checkpoint_dir = has(kSaves) ? "/checkpoints" : ""});
  job.StartServer(0);
  job.StartServer(1);
  job.StartWorker(0);
  if (has(kStarted)) job.StartWorker(1);
  job.AwaitStart();
  Stranger stranger(job);

  bool accepted = true;
  for (const std::string& record : std::span(records).subspan(1)) {
    const Move move = Move::Parse(record);
    if ((move.options & kRestartFirst) != 0 && has(kRecoverable)) job.StartScheduler();
    const int speaker = move.node % kSpeakers;
    sim::NodeProcess* from = job.workers[speaker].get();
    if (speaker >= kServer0) from = job.servers[speaker - kServer0].get();
    const auto reply = job.Send(from != nullptr ? *from : stranger, Job::Scheduler(), move);
    accepted &= !reply || reply->status().code() != Code::kInvalidArgument;
    if ((move.options & kDieAfter) == 0) continue;
    job.workers.erase(speaker);
    job.servers.erase(speaker - kServer0);
  }
  job.AwaitStart();
  return accepted;
}

Inputs SchedulerSeeds() {
  using rpc::Method;
  fb::CallHeadT head;
  head.call = 100;  // This is above the numbers of the nodes' own calls.
  head.open = {99};
  const auto say = [&head](Speaker speaker, Method method, const auto& body, uint8_t options = 0) {
    ++head.call;
    return Move{method, PackInFull(head), PackInFull(body), speaker, options}.ToRecord();
  };
  fb::ItemT item;
  item.name = "name";
  item.value = {1, 2, 3};
  item.node = wire::PackNode({Role::kServer, 1});
  fb::ArrivalT arrival;
  arrival.name = "epoch";
  arrival.roles = 1 << static_cast<int>(Role::kWorker);
  arrival.value = {4};
  const auto meeting_for = [&](fb::Purpose purpose) {
    fb::ArrivalT meeting = arrival;
    meeting.purpose = purpose;
    meeting.subject = "/saves";
    meeting.repeat = meeting.site_repeat = 0;
    meeting.report = std::make_unique<fb::ReportT>();
    meeting.report->checkpoint = "/saves";
    return meeting;
  };
  fb::ResumedT resumed;
  resumed.step = resumed.turns = 1;
  const auto both = [&](fb::Purpose purpose) {
    return Inputs{say(kWorker0, Method::Collective, meeting_for(purpose)),
                  say(kWorker1, Method::Resumed, resumed),
                  say(kWorker1, Method::Collective, meeting_for(purpose)),
                  say(kWorker1, Method::Collective, meeting_for(purpose), kRestartFirst)};
  };
  fb::HeartbeatT heartbeat;
  heartbeat.blocked_by = 0;
  heartbeat.counters = {1, 2};
  heartbeat.waiting_for = "step";
  heartbeat.follows = heartbeat.adds = {wire::PackNode({Role::kWorker, 20})};
  fb::CopyReportT report;
  report.epoch = 1;
  report.ticket = 7;
  const auto registration = [](NodeId id) {
    fb::RegistrationT body;
    body.layout =
        std::make_unique<cluster::Layout>(cluster::LayoutOf({.workers = 2, .servers = 2}));
    body.member = std::make_unique<cluster::MemberRecord>();
    body.member->node = wire::PackNode(id);
    body.member->node_id = body.member->hostname = body.member->host = "stranger";
    body.member->port = 1;
    if (id.role == Role::kServer) body.member->lane_ports = {2};
    body.launch = "7.0";
    body.mark = "/checkpoints/mark";
    return body;
  };
  fb::RegistrationT numbered = registration({Role::kWorker, 0});
  numbered.any_rank = true;
  numbered.member->node_id = "4";
  fb::TaskLossT loss;
  loss.job = Config().job;
  loss.hostname = "stranger";
  loss.nodes = {"worker/1", "server"};
  loss.cause = "it was killed";
  const auto story = [](int setup, Inputs records) {
    records.insert(records.begin(), std::string(1, static_cast<char>(setup)));
    return JoinRecords(records);
  };
  return {
      story(
          kStarted | kRecoverable,
          {say(kWorker0, Method::PutMetadata, item), say(kWorker1, Method::LookupRoute, item),
           say(kServer0, Method::RegisterRoute, item), say(kWorker0, Method::BroadcastEvent, item),
           say(kWorker1, Method::GetMetadata, item, kRestartFirst),
           say(kWorker1, Method::DeleteMetadata, item), say(kServer0, Method::DeleteRoute, item)}),
      story(kStarted | kDrops,
            {say(kWorker0, Method::Collective, arrival), say(kWorker1, Method::Collective, arrival),
             say(kWorker0, Method::Collective, arrival), say(kWorker0, Method::Withdraw, item),
             say(kWorker1, Method::Leave, item), say(kWorker0, Method::Finish, item),
             say(kServer0, Method::Finish, item), say(kServer1, Method::Finish, item)}),
      story(kRecoverable,
            {say(kStranger, Method::GetStatus, item), say(kStranger, Method::Attach, item),
             say(kStranger, Method::Register, registration({Role::kWorker, 1})),
             say(kStranger, Method::Heartbeat, heartbeat), say(kStranger, Method::Goodbye, item)}),
      story(kStarted | kWaits,
            {say(kStranger, Method::Register, registration({Role::kServer, 2})),
             say(kServer0, Method::ReportCopy, report), say(kStranger, Method::Drain, item),
             say(kWorker1, Method::Heartbeat, heartbeat, kDieAfter),
             say(kServer0, Method::Leave, item)}),
      story(kStarted | kRecoverable, both(fb::Purpose::Align)),
      story(kStarted | kRecoverable, both(fb::Purpose::Save)),
      story(kStarted | kRecoverable, both(fb::Purpose::Restore)),
      story(kSaves,
            {say(kStranger, Method::Register, numbered), say(kStranger, Method::Watch, loss)}),
      story(kStarted | kSaves,
            {say(kServer0, Method::SaveForSignal, item), say(kStranger, Method::Watch, loss),
             say(kWorker0, Method::AwaitSave, item),
             say(kStranger, Method::OrderLogs, fb::LogOrderT()),
             say(kStranger, Method::Abort, item)})};
}

const Target kScheduler("scheduler", {RunScheduler, SchedulerSeeds, /*records=*/true});

}  // namespace
}  // namespace gradwire::fuzz
