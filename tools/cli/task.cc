#include "cli/task.h"

#include <poll.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <deque>
#include <functional>
#include <ranges>
#include <thread>
#include <utility>

#include "calls/operator_link.h"
#include "cli/job_process.h"
#include "cli/output.h"
#include "net/host.h"
#include "schemas/control_generated.h"
#include "wire/codec.h"

namespace gradwire::cli {
namespace {

class TaskSupervisor {
 public:
  TaskSupervisor(const TaskPlan& plan, Keeper& keeper)
      : plan_(plan), config_(plan.processes.back()), keeper_(keeper) {}

  int Run() {
    for (const Config& config : plan_.processes) {
      const bool alone = processes_.empty() && config_.role != Role::kWorker;
      JobProcess& process = processes_.emplace_back(config, /*shares_http_port=*/!alone);
      const Status started = process.Start(keeper_, plan_.command, plan_.environment, true);
      if (!started.ok()) OnDeath(process, {std::string(started.message()), 1});
    }
    for (TakeEvents(); Now() < kill_at_ && (unasked_ || Any(&JobProcess::running)); TakeEvents()) {
      unasked_ ? AskScheduler() : Sleep();
    }
    // The keeper kills what is left, one by one. None is to report another's death meanwhile.
    for (const JobProcess& process : processes_) process.Signal(SIGSTOP);
    return ExitStatus();
  }

 private:
  Time Now() const { return clock_.Now(); }
  template <typename Predicate>
  bool Any(Predicate predicate) const {
    return std::ranges::any_of(processes_, [&](const JobProcess& process) {
      return static_cast<bool>(std::invoke(predicate, process));
    });
  }
  static bool Lost(const JobProcess& process) {
    return process.role() != Role::kScheduler && (process.death || process.frozen);
  }
  bool HasScheduler() const { return processes_.front().role() == Role::kScheduler; }

  void Sleep() const {
    pollfd signals{.fd = keeper_.signals_fd(), .events = POLLIN};
    const auto longest = std::chrono::ceil<std::chrono::milliseconds>(clock_.LongestSleep());
    ::poll(&signals, 1, static_cast<int>(longest.count()));
    keeper_.WaitWhileSuspended();
  }

  void TakeEvents() {
    while (const auto signal = keeper_.TakeSignal()) {
      if (signal->asks_to_stop() && !signal->urgent && signal_ == 0) {
        signal_ = signal->number;
        unasked_ |= asking_;
      }
      if (signal->number == SIGKILL && IsSaving()) {
        OutliveLauncher();
      } else if (signal->urgent) {
        return EndWithin(Duration::zero());
      } else {
        for (const JobProcess& process : processes_) process.Relay(*signal);
      }
    }
    int wait_status = 0;
    for (pid_t pid = 0;
         (pid = ::waitpid(-1, &wait_status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
      const auto process = std::ranges::find(processes_, pid, &JobProcess::pid);
      if (process == processes_.end()) continue;
      process->frozen = WIFSTOPPED(wait_status);
      unasked_ |= Lost(*process) && kill_at_ == kNever;
      if (!process->frozen && !WIFCONTINUED(wait_status)) OnExit(*process, wait_status);
    }
    if (terminate_at_ <= Now()) {
      terminate_at_ = kNever;
      for (const JobProcess& process : processes_) process.Signal(SIGTERM);
    }
  }

  bool IsSaving() const { return signal_ != 0 && !config_.checkpoint_dir.empty(); }

  // Open MPI follows SIGTERM with SIGKILL within a second. The scheduler and the servers end by
  // themselves, once their save has succeeded, failed or stalled.
  void OutliveLauncher() {
    killed_ = true;
    unasked_ |= asking_;
    for (const JobProcess& process : processes_) {
      if (process.role() == Role::kWorker) {
        process.Signal(SIGKILL);
      } else if (process.running()) {
        Say("this task was killed, but " + process.name() + " stays until the model is saved");
      }
    }
  }

  void OnExit(JobProcess& process, int wait_status) {
    Death death = process.Reaped(wait_status);
    const bool scheduler = process.role() == Role::kScheduler;
    if (scheduler && !process.failure().empty())
      death.what = "the job failed: " + process.failure();
    if (death.status != 0 && !process.dropped) OnDeath(process, death);
    if (!scheduler) return;
    if (death.status != 0) return EndWithin(kExitGrace);
    // A worker that the job went on without may be frozen or hung, and its exit means nothing.
    JobProcess& last = processes_.back();
    if (!last.WorkersAreAmong(process.dropped_workers())) return;
    last.dropped = true;
    EndWithin(kExitGrace / 4);
  }

  void OnDeath(JobProcess& process, const Death& death) {
    // Stock processes all report the job's failure.
    if (process.failure().empty() || said_.insert(process.failure()).second) Say(death.what);
    process.death = death;
    unasked_ |= process.role() != Role::kScheduler && kill_at_ == kNever;
  }

  // Under `wait` the job counts on a restart, which begins when this task ends. The launchers that
  // have an id for a launch restart no single task, but a script around a worker may.
  bool AwaitsRestart() const {
    const bool restartable =
        config_.role == Role::kWorker || (processes_.size() == 1 && config_.launch.empty());
    return config_.on_worker_loss == WorkerLoss::kWait && restartable && processes_.back().death;
  }

  fb::TaskLossT Loss() const {
    fb::TaskLossT loss;
    loss.job = config_.job;
    loss.launch = config_.launch;
    loss.hostname = net::Hostname();
    loss.brief = killed_ || (signal_ != 0 && config_.launch.empty()) || AwaitsRestart();
    // Nobody else may end a start that could go on, or that may be another job's.
    const bool ends_start = HasScheduler() || (!config_.launch.empty() && !AwaitsRestart());
    for (const JobProcess& process : processes_) {
      if (!Lost(process)) continue;
      std::ranges::copy(process.nodes(), std::back_inserter(loss.nodes));
      if (process.death && ends_start && loss.cause.empty()) loss.cause = process.death->what;
    }
    return loss;
  }

  // Blocks until the job has ended, or the scheduler says not to wait. A further death or a signal
  // changes the question.
  void AskScheduler() {
    Config config = config_;
    config.interrupted = [this] {
      keeper_.WaitWhileSuspended();
      TakeEvents();
      return unasked_ || Now() >= kill_at_;
    };
    unasked_ = false;
    if (!Any(Lost)) return;
    asking_ = true;
    const auto link = internal::OperatorLink::Open(config);
    const Result<Buffer> answer = link.ok() ? (*link)->Ask({.method = rpc::Method::Watch,
                                                            .body = wire::Pack(Loss()),
                                                            .what = "finish",
                                                            .needs_scheduler = true})
                                            : link.status();
    asking_ = false;
    if (unasked_) return;
    const auto verdict = answer.ok() ? wire::Unpack<fb::ItemT>(answer->text()) : answer.status();
    const auto is = [&verdict](fb::TaskOutcome outcome) {
      return verdict.ok() && std::cmp_equal(verdict->number, static_cast<int>(outcome));
    };
    if (is(fb::TaskOutcome::Spared)) return Excuse();
    if (is(fb::TaskOutcome::Failed) && Any(&JobProcess::frozen)) EndWithin(kExitGrace / 4);
    if (!Any(&JobProcess::death)) return;
    // A command can fail before the scheduler listens.
    if (!verdict.ok() && signal_ == 0 && Now() < began_ + kExitGrace) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      unasked_ = true;
      return;
    }
    // What is left here may serve a job that goes on. It hands over its partitions, or has it
    // saved.
    const JobProcess& last = processes_.back();
    const bool started = std::ranges::any_of(processes_, &JobProcess::SawStart);
    if (!started && !last.death) EndWithin(kExitGrace / 4);
    if (last.death)
      terminate_at_ = std::min(terminate_at_, Now() + (started ? kExitGrace / 4 : Duration()));
  }

  void Excuse() {
    for (JobProcess& process : processes_) {
      if (!Lost(process)) continue;
      Say("the job has ended well without " + process.name());
      process.death.reset();
      process.dropped = true;
      process.Signal(SIGKILL);
    }
  }

  // SIGTERM after `wait`, and SIGKILL after as long again.
  void EndWithin(Duration wait) {
    terminate_at_ = std::min(terminate_at_, Now() + wait);
    kill_at_ = std::min(kill_at_, Now() + (2 * wait));
  }

  int ExitStatus() const {
    for (const JobProcess& process : std::views::reverse(processes_)) {
      if (process.dropped || (!process.death && !process.running())) continue;
      const int own = process.death ? process.death->status : 1;
      return signal_ != 0 ? SignalStatus(signal_) : own;
    }
    return 0;
  }

  const TaskPlan& plan_;
  const Config& config_;
  Keeper& keeper_;
  const SystemClock system_clock_;
  const RunningClock clock_{system_clock_, kLongestStall};
  const Time began_ = clock_.Now();
  std::deque<JobProcess> processes_;

  std::set<std::string> said_;
  bool unasked_ = false;  // The scheduler has not been asked about all that has happened here.
  bool asking_ = false;
  bool killed_ = false;
  int signal_ = 0;  // The first that asked the task to stop.
  Time terminate_at_ = kNever;
  Time kill_at_ = kNever;
};

}  // namespace

Result<int> SuperviseTask(const TaskPlan& plan) {
  return Keeper::Run([&plan](Keeper& keeper) { return TaskSupervisor(plan, keeper).Run(); });
}

}  // namespace gradwire::cli
