#include "cli/children.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <thread>
#include <utility>
#include <vector>

#include "base/process.h"
#include "base/text.h"
#include "cli/output.h"
#include "process/stop_signals.h"
#include "settings/values.h"

namespace gradwire::cli {
namespace {

constexpr int kCannotRun = 127;

// The arguments of exec, made before a fork because the child may not allocate.
class ExecArguments {
 public:
  ExecArguments(CommandLine command, const Environment& environment) : words_(std::move(command)) {
    for (const auto& [name, value] : environment) variables_.push_back(name + "=" + value);
    for (std::string& word : words_) argv_.push_back(word.data());
    for (std::string& variable : variables_) envp_.push_back(variable.data());
    argv_.push_back(nullptr);
    envp_.push_back(nullptr);
  }

  void Exec() const { ::execvpe(argv_.front(), argv_.data(), envp_.data()); }
  Status Failure() const {
    return Fail(Code::kNotFound, "cannot run ", Quote(words_.front()), ": ", ErrnoText());
  }

 private:
  std::vector<std::string> words_;
  std::vector<std::string> variables_;
  std::vector<char*> argv_;
  std::vector<char*> envp_;
};

std::vector<pid_t> OwnChildren() {
  std::vector<pid_t> children;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", error)) {
    const auto pid = ParseInteger(entry.path().filename().string());
    if (pid && StatOf(*pid).parent == ::getpid()) children.push_back(*pid);
  }
  return children;
}

// A subreaper adopts the children of each process that it kills, so this reaches every depth.
void KillDescendants() {
  for (bool killed = true; killed;) {
    std::vector<pid_t> children = OwnChildren();
    std::erase_if(children, [](pid_t pid) { return ::kill(pid, SIGKILL) != 0; });
    for (const pid_t pid : children) ::waitpid(pid, nullptr, 0);
    killed = !children.empty();
  }
}

sigset_t WatchedSignals() {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int signal : internal::kStopSignals) {
    // nohup ignores SIGHUP. A script's `&` ignores SIGINT and SIGQUIT, but kill may send them.
    struct sigaction found{};
    ::sigaction(signal, nullptr, &found);
    if (signal != SIGHUP || found.sa_handler != SIG_IGN) ::sigaddset(&signals, signal);
  }
  for (const int signal : {SIGCHLD, SIGUSR1}) ::sigaddset(&signals, signal);
  return signals;
}

// An idle member of the job's process group, which writes the number of each signal that it gets.
// Nobody signals it alone, so those have gone to every process.
Descriptor StartWitness(pid_t group, const sigset_t& signals) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return Descriptor();
  const Descriptor to_keeper(ends[1]);
  const pid_t keeper = ::getpid();
  const pid_t pid = ::fork();
  if (pid > 0) ::setpgid(pid, group);
  if (pid != 0) return Descriptor(ends[0]);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  while (::getppid() == keeper) {
    const auto signal = static_cast<char>(::sigwaitinfo(&signals, nullptr));
    if (signal > 0 && ::write(ends[1], &signal, 1) != 1) break;
  }
  ::_exit(0);
}

int RelaySignals(pid_t keeper, const sigset_t& signals) {
  int wait_status = 0;
  while (::waitpid(keeper, &wait_status, WNOHANG) == 0) {
    const int signal = ::sigwaitinfo(&signals, nullptr);
    if (signal > 0 && signal != SIGCHLD) ::kill(keeper, signal);
  }
  if (WIFSIGNALED(wait_status)) {
    Say(StrCat("the job's supervisor (pid ", keeper, ") ", DescribeExit(wait_status)));
    KillDescendants();
  }
  return ShellStatus(wait_status);
}

}  // namespace

std::string OwnExecutable() {
  static const std::string path = std::filesystem::read_symlink("/proc/self/exe");
  return path;
}

void AddOwnFolderToPath() {
  const char* path = std::getenv("PATH");
  const std::string folder = std::filesystem::path(OwnExecutable()).parent_path();
  ::setenv("PATH", StrCat(path == nullptr ? "/usr/bin:/bin" : path, ":", folder).c_str(), 1);
}

Status ExecCommand(const CommandLine& command, const Environment& environment) {
  const ExecArguments arguments(command, environment);
  arguments.Exec();
  return arguments.Failure();
}

Result<int> Keeper::Run(const std::function<int(Keeper&)>& body) {
  const sigset_t signals = WatchedSignals();
  std::signal(SIGCHLD, SIG_DFL);
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t front = ::getpid();
  const pid_t group = ::getpgrp();
  const pid_t pid = ::fork();
  if (pid < 0) return Fail(Code::kResourceExhausted, "cannot fork: ", ErrnoText());
  if (pid > 0) return RelaySignals(pid, signals);

  // In a group of its own, the keeper outlives a signal to the whole job. Nor may a terminal or a
  // closed pipe stop it while it prints.
  ::setpgid(0, 0);
  sigset_t unwanted;
  ::sigemptyset(&unwanted);
  ::sigaddset(&unwanted, SIGTTOU);
  ::sigaddset(&unwanted, SIGPIPE);
  ::sigprocmask(SIG_BLOCK, &unwanted, nullptr);
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  ::prctl(PR_SET_PDEATHSIG, SIGCHLD);

  Keeper keeper(front, group, Descriptor(::signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC)));
  keeper.witness_ = StartWitness(group, signals);
  int status = 1;
  if (keeper.signals_.valid()) {
    status = body(keeper);
  } else {
    Say("cannot watch for signals: " + ErrnoText());
  }
  KillDescendants();
  std::_Exit(status);
}

Result<pid_t> Keeper::Spawn(const CommandLine& command, const Environment& environment,
                            const Options& options) const {
  const ExecArguments arguments(command, environment);
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return arguments.Failure();
  const Descriptor exec_error(ends[0]);
  const pid_t keeper = ::getpid();
  pid_t pid = 0;
  {
    const Descriptor to_keeper(ends[1]);
    pid = ::fork();
    if (pid < 0) return arguments.Failure();
    if (pid == 0) {
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
      if (::getppid() != keeper) ::_exit(kCannotRun);
      ::setpgid(0, group_);
      if (!options.reads_input) ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
      if (!options.writes_output) ::dup2(STDERR_FILENO, STDOUT_FILENO);
      if (options.inherited_fd >= 0) ::fcntl(options.inherited_fd, F_SETFD, 0);
      // A script's `&` ignores these. The keeper passes them on, and so they must have an effect.
      for (const int signal : {SIGINT, SIGQUIT}) std::signal(signal, SIG_DFL);
      sigset_t none;
      ::sigemptyset(&none);
      ::sigprocmask(SIG_SETMASK, &none, nullptr);
      arguments.Exec();
      const int error = errno;
      ::_exit(::write(to_keeper.get(), &error, sizeof error) < 0 ? 1 : kCannotRun);
    }
  }
  int error = 0;
  if (::read(exec_error.get(), &error, sizeof error) <= 0) return pid;
  errno = error;
  return arguments.Failure();
}

std::optional<Keeper::Signal> Keeper::TakeSignal() {
  const bool alone = ::getppid() != front_;
  signalfd_siginfo info{};
  do {
    if (::read(signals_.get(), &info, sizeof info) > 0) continue;
    if (!alone || std::exchange(told_alone_, true)) return std::nullopt;
    return Signal{.number = SIGKILL, .urgent = true};
  } while (info.ssi_signo == SIGCHLD);

  const int number = static_cast<int>(info.ssi_signo);
  const Time now = SystemClock().Now();
  // Slurm signals the keeper too, so one signal may come twice.
  const auto reached_all = [&] {
    for (const char seen : ReadAvailable(witness_)) witnessed_[seen] = now;
    return witnessed_.contains(number) && now - witnessed_[number] < std::chrono::seconds(1);
  };
  pollfd witness{.fd = witness_.get(), .events = POLLIN};
  if (!reached_all()) ::poll(&witness, 1, /*timeout=*/100);
  if (number == SIGINT) interrupted_ = std::min(interrupted_, now);
  return Signal{.number = number,
                .reached_all = reached_all(),
                .urgent = number == SIGINT && now - interrupted_ >= std::chrono::seconds(1)};
}

void Keeper::WaitWhileSuspended() const {
  while (::getppid() == front_ && StatOf(front_).stopped()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

std::string DescribeExit(int wait_status) {
  if (WIFEXITED(wait_status)) return StrCat("exited with status ", WEXITSTATUS(wait_status));
  return StrCat("was killed by signal ", WTERMSIG(wait_status), " (",
                ::strsignal(WTERMSIG(wait_status)), ")");
}

int ShellStatus(int wait_status) {
  return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : SignalStatus(WTERMSIG(wait_status));
}

std::string ReadAvailable(const Descriptor& fd) {
  std::string text;
  std::array<char, 4096> block{};
  for (ssize_t got = 0; (got = ::read(fd.get(), block.data(), block.size())) > 0;) {
    text.append(block.data(), got);
  }
  return text;
}

}  // namespace gradwire::cli
