#include "cli/supervisor.h"

#include <poll.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <deque>
#include <functional>
#include <optional>
#include <set>
#include <utility>

#include "base/text.h"
#include "cli/children.h"
#include "cli/job_process.h"
#include "cli/output.h"
#include "gradwire/admin.h"

namespace gradwire::cli {
namespace {

// Long enough for a failing job to end first, so that its casualties are not restarted.
constexpr Duration kRestartDelay = std::chrono::milliseconds(200);

// The scheduler judges the job: a server's death, for one, may not matter. The supervisor adds what
// only it can see, which is every exit, also before a node has registered.
class Supervisor {
 public:
  Supervisor(const JobPlan& plan, Keeper& keeper)
      : plan_(plan), config_(plan.processes.front()), keeper_(keeper) {}

  int Run() {
    for (const Config& config : plan_.processes) {
      if (!ending_) Start(processes_.emplace_back(config, /*shares_http_port=*/true));
    }
    for (TakeEvents(); Now() < kill_at_ && Any(Pending); TakeEvents()) Sleep();
    // The keeper kills what is left, one by one. None is to report another's death meanwhile.
    for (const JobProcess& process : processes_) process.Signal(SIGSTOP);
    if (!failure_.empty()) Say("the job failed: " + failure_);
    return exit_status_;
  }

 private:
  Time Now() const { return clock_.Now(); }
  static bool Pending(const JobProcess& p) {
    return !p.dropped && (p.running() || p.restart_at != kNever);
  }
  static bool PendingWorker(const JobProcess& p) { return p.role() == Role::kWorker && Pending(p); }
  static bool Killed(const Death& death) { return death.status == SignalStatus(SIGKILL); }
  template <typename Predicate>
  bool Any(Predicate predicate) {
    return std::ranges::any_of(processes_, predicate);
  }
  bool JobStarted() { return Any(&JobProcess::SawStart); }
  bool SchedulerRuns() const { return processes_[0].running(); }
  // A scheduler that is ending the job may have a checkpoint to write.
  Duration SaveGrace() const {
    if (config_.checkpoint_dir.empty()) return 2 * kExitGrace;
    return std::min<Duration>(config_.table_timeout, std::chrono::hours(24));
  }

  void Sleep() const {
    Time wake = std::min({terminate_at_, kill_at_, Now() + clock_.LongestSleep()});
    for (const JobProcess& process : processes_) wake = std::min(wake, process.restart_at);
    const auto wait = std::chrono::ceil<std::chrono::milliseconds>(wake - Now()).count();
    std::array<pollfd, 2> fds{
        {{keeper_.signals_fd(), POLLIN, 0}, {plan_.folder.requests_fd(), POLLIN, 0}}};
    ::poll(fds.data(), fds.size(), std::max(static_cast<int>(wait), 0));
    keeper_.WaitWhileSuspended();
  }

  void TakeEvents() {
    while (const auto signal = keeper_.TakeSignal()) {
      if (signal->urgent) return KillAfter(Duration::zero());
      if (signal->asks_to_stop()) OnSignal(*signal);
    }
    Reap();
    Restart();
    if (terminate_at_ <= Now()) {
      terminate_at_ = kNever;
      for (const JobProcess& process : processes_) process.Signal(SIGTERM);
    }
    for (const int rank : plan_.folder.TakeRequestedServers()) AddServer(rank);
    if (!ending_ && !Any(PendingWorker)) OnWorkersDone();
  }

  void Reap() {
    // A death that is found together with the job's success counts as having come before it.
    bool succeeded = false;
    int wait_status = 0;
    for (pid_t pid = 0; (pid = ::waitpid(-1, &wait_status, WNOHANG)) > 0;) {
      const auto process = std::ranges::find(processes_, pid, &JobProcess::pid);
      if (process == processes_.end()) continue;
      if (process->role() == Role::kScheduler && wait_status == 0) {
        succeeded = true;
      } else {
        OnExit(*process, wait_status);
      }
    }
    if (succeeded) OnExit(processes_[0], 0);
  }

  // A worker that had finished is not restarted: the job does not wait for it, and a second run
  // would hide what the first has reported.
  void Restart() {
    const Time now = Now();
    const auto due = [now](const JobProcess& p) { return p.restart_at <= now; };
    const bool asks = Any([&](const JobProcess& p) { return due(p) && p.role() == Role::kWorker; });
    const auto finished = asks ? FinishedWorkers() : std::set<std::string>();
    for (JobProcess& process : processes_) {
      if (!due(process)) continue;
      if (process.role() == Role::kWorker && !finished) {
        process.restart_at = Now() + kRestartDelay;
      } else if (finished && process.WorkersAreAmong(*finished) &&
                 !(process.holds_servers() && Killed(*process.death))) {
        process.restart_at = kNever;
        JudgeFinishedWorker(process);
      } else {
        Start(process);
      }
    }
  }

  // Gives nothing if the scheduler does not answer, as when it is about to exit.
  std::optional<std::set<std::string>> FinishedWorkers() {
    std::set<std::string> names;
    if (!SchedulerRuns() || !JobStarted()) return names;
    const auto admin = ConnectToScheduler();
    const Result<JobStatus> job = admin.ok() ? (*admin)->GetStatus() : admin.status();
    if (job.status().code() == Code::kDeadlineExceeded) return std::nullopt;
    if (!job.ok()) return names;
    for (const NodeInfo& node : job->nodes) {
      if (node.finished) names.insert(node.id.ToString());
    }
    return names;
  }

  // For a worker that died after it had finished, and before the job was seen to end. Any end but
  // SIGKILL may be the program's report of a failure, such as an abort on an uncaught exception.
  void JudgeFinishedWorker(JobProcess& process) {
    const Death death = *std::exchange(process.death, std::nullopt);
    if (Killed(death)) {
      Say(process.name() + " had finished, so the job has lost nothing, and it is not restarted");
    } else {
      FailJob(death.what + " after it had finished", death.status);
    }
  }

  void Start(JobProcess& process) {
    process.restart_at = kNever;
    process.death.reset();
    const Status started =
        process.Start(keeper_, plan_.command, ProcessEnvironment(), process.rank() == 0);
    if (!started.ok()) OnLoss(process, std::string(started.message()), 1);
  }

  void AddServer(int rank) {
    Config config = config_;
    config.role = Role::kServer;
    config.rank = rank;
    if (ending_ || finished_ || !config.Validate().ok()) return;
    // Servers that were added before and have left are forgotten.
    const auto gone = std::ranges::remove_if(processes_.begin() + std::ssize(plan_.processes),
                                             processes_.end(), std::not_fn(Pending));
    processes_.erase(gone.begin(), gone.end());
    Start(processes_.emplace_back(config, /*shares_http_port=*/true));
  }

  void OnExit(JobProcess& process, int wait_status) {
    const auto [what, status] = process.Reaped(wait_status);
    const std::string& reported = process.failure();
    const bool scheduler = process.role() == Role::kScheduler;
    if (WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGINT && !ending_) {
      OnSignal({.number = SIGINT});  // Ctrl-C reached it first.
    }

    if (scheduler && !reported.empty()) {
      OnVerdict(reported);
    } else if (scheduler && status == 0) {
      OnSuccess(process.dropped_workers());
    } else if (process.dropped) {
      Say(what);
    } else if (status != 0 && !ending_ && (!finished_ || process.role() == Role::kWorker)) {
      OnDeath(process, what, status);
    }
    // Nothing is left to save. Those that the scheduler could not tell will not end by themselves.
    if (scheduler && exit_status_ != 0) {
      EndWithin(WIFSIGNALED(wait_status) && !signalled_ ? kExitGrace / 4 : kExitGrace);
    }
  }

  // A worker that the job went on without may be frozen or hung, and its exit means nothing.
  void OnSuccess(const std::set<std::string>& dropped_workers) {
    StopRestarts();
    for (JobProcess& process : processes_) {
      process.dropped = process.running() && process.WorkersAreAmong(dropped_workers);
      if (process.dropped) {
        Say(StrCat(process.name(), " (pid ", process.pid(),
                   ") was dropped from the job, and is not waited for"));
      }
      // The job has ended well, so each worker that it did not drop had finished.
      if (process.death && exit_status_ == 0 && process.role() == Role::kWorker &&
          !process.WorkersAreAmong(dropped_workers)) {
        JudgeFinishedWorker(process);
      }
    }
  }

  void OnDeath(JobProcess& process, const std::string& what, int status) {
    process.death = {what, status};
    if (process.restarts < plan_.max_restarts && !finished_) {
      Say(StrCat(what, "; restart ", ++process.restarts, " of ", plan_.max_restarts));
      process.restart_at = Now() + kRestartDelay;
    } else {
      OnLoss(process, what, status);
    }
  }

  void OnLoss(const JobProcess& process, const std::string& what, int status) {
    const bool droppable = config_.on_worker_loss == WorkerLoss::kDrop && !finished_;
    const bool survivable =
        process.role() == Role::kServer || (process.role() == Role::kWorker && droppable);
    if (survivable && JobStarted()) {
      Say(what);
    } else {
      FailJob(what, status);
    }
  }

  // The scheduler knows the cause, where an exit may be only its consequence.
  void OnVerdict(const std::string& verdict) {
    if (signalled_) {
      Say(verdict);
    } else if (failure_.empty()) {
      FailJob(verdict, 1);
    } else if (terminate_at_ != kNever && verdict.find(failure_) == std::string::npos) {
      // The verdict came before any SIGTERM of ours, so it is not about that.
      Say(std::exchange(failure_, verdict));
    }
  }

  void OnWorkersDone() {
    // Workers that never made a node leave nothing to wait for.
    const Duration patience = SchedulerRuns() ? SaveGrace() : kExitGrace;
    KillAfter(JobStarted() ? patience : Duration::zero());
  }

  void FailJob(const std::string& cause, int status) {
    if (exit_status_ != 0) return;
    failure_ = cause;
    exit_status_ = status;
    const bool told = SchedulerRuns() && TellScheduler();
    if (!JobStarted()) {
      // A node that has not registered hears nothing from the scheduler.
      for (const JobProcess& process : processes_) {
        if (process.role() != Role::kScheduler) process.Signal(SIGTERM);
      }
    }
    EndWithin(told && JobStarted() ? SaveGrace() : kExitGrace);
  }

  Result<std::unique_ptr<Admin>> ConnectToScheduler() const {
    Config config = config_;
    config.message_timeout = std::chrono::seconds(1);
    config.log_dir.clear();
    return Admin::Connect(config);
  }

  // So that every node's calls and log give the cause.
  bool TellScheduler() const {
    const auto admin = ConnectToScheduler();
    return admin.ok() && (*admin)->Abort(failure_).ok();
  }

  void OnSignal(const Keeper::Signal& signal) {
    if (exit_status_ == 0) {
      Say(StrCat("stopping the job on signal ", signal.number, " (", ::strsignal(signal.number),
                 ")"));
      exit_status_ = SignalStatus(signal.number);
      signalled_ = true;
      for (const JobProcess& process : processes_) {
        // The servers inside a user's program hear from the scheduler, once they have been saved.
        if (process.role() != Role::kWorker || !process.holds_servers()) process.Relay(signal);
      }
    }
    KillAfter(SaveGrace());
  }

  void StopRestarts() {
    finished_ = true;
    for (JobProcess& process : processes_) process.restart_at = kNever;
  }

  void KillAfter(Duration wait) {
    StopRestarts();
    ending_ = true;
    kill_at_ = std::min(kill_at_, Later(Now(), wait));
  }

  // SIGTERM after `wait`, and SIGKILL after as long again.
  void EndWithin(Duration wait) {
    terminate_at_ = std::min(terminate_at_, Later(Now(), wait));
    KillAfter(wait + std::min(wait, kExitGrace));
  }

  const JobPlan& plan_;
  const Config& config_;
  Keeper& keeper_;
  const SystemClock system_clock_;
  const RunningClock clock_{system_clock_, kLongestStall};
  std::deque<JobProcess> processes_;

  bool finished_ = false;  // The job is over, though workers may have work of their own left.
  bool ending_ = false;    // Whatever still runs at `kill_at_` is killed.
  bool signalled_ = false;
  Time terminate_at_ = kNever;
  Time kill_at_ = kNever;
  std::string failure_;
  int exit_status_ = 0;
};

}  // namespace

Result<int> Supervise(const JobPlan& plan) {
  return Keeper::Run([&plan](Keeper& keeper) { return Supervisor(plan, keeper).Run(); });
}

}  // namespace gradwire::cli
