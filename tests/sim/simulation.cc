#include "sim/simulation.h"

#include <fmt/core.h>

#include <algorithm>

#include "cluster/scheduler_client.h"

namespace gradwire::sim {

bool Simulation::RunUntil(const std::function<bool()>& done, Duration limit) {
  const Time deadline = now_ + limit;
  for (const auto& [number, process] : processes_) roused_.push_back(number);
  while (!done()) {
    for (const uint64_t number : roused_) {
      const auto found = processes_.find(number);
      if (found != processes_.end()) Reschedule(*found->second);
    }
    roused_.clear();
    Time next = events_.empty() ? kNever : events_.begin()->first;
    Process* due = nullptr;
    if (!agenda_.empty() && agenda_.begin()->first < next) {
      next = agenda_.begin()->first;
      due = processes_.at(agenda_.begin()->second);
    }
    if (next > deadline || now_ > deadline) {
      now_ = std::max(now_, deadline);
      return false;
    }
    // Work takes time, so that a loop which spins is caught by the limit.
    now_ = std::max(next, now_ + std::chrono::microseconds(1));
    if (due != nullptr) {
      roused_.push_back(due->number_);
      due->last_turn_ = now_;
      due->next_loop_->Turn();
    } else {
      events_.extract(events_.begin()).mapped()();
    }
  }
  return true;
}

void Simulation::Rouse(const net::Transport& transport) {
  const auto owner = owners_.find(&transport);
  if (owner != owners_.end()) roused_.push_back(owner->second);
}

void Simulation::Reschedule(Process& process) {
  const Time before = std::exchange(process.next_turn_, kNever);
  for (Process::Thread& thread : process.threads_) {
    const Time turn = process.NextTurnOf(thread.loop);
    if (turn >= process.next_turn_) continue;
    process.next_turn_ = turn;
    process.next_loop_ = &thread.loop;
  }
  if (process.next_turn_ == before) return;
  agenda_.erase({before, process.number_});
  agenda_.emplace(process.next_turn_, process.number_);
}

void Simulation::Note(const std::string& line) const {
  if (verbose) fmt::print("{:10.6f} {}\n", std::chrono::duration<double>(Wall()).count(), line);
}

Process::Process(Simulation& simulation, std::string host, const std::string& name, NodeId id,
                 Duration heartbeat_timeout)
    : simulation_(simulation),
      number_(++simulation.last_process_),
      host_(std::move(host)),
      identity_{1, id, simulation.random.Next() | 1},
      clock_(simulation, cluster::LongestStall(heartbeat_timeout)),
      last_turn_(simulation.Now()),
      log_(clock_, name, 0,
           [&simulation](const LogEvent& event) {
             if (simulation.verbose) simulation.Note(event.ToString());
             if (simulation.on_event) simulation.on_event(event);
           }),
      disk_watch_(clock_, log_, heartbeat_timeout),
      world_{clock_,
             simulation.disk,
             disk_watch_,
             memory,
             log_,
             stats_,
             [this](Task task) {
               RunLater(simulation_.random.UpTo(std::chrono::milliseconds(20)), std::move(task),
                        disk_hung_until_);
             },
             [this](Task task) { world_.in_background(std::move(task)); }},
      vitals_(world_, id.role) {
  if (simulation.on_event) RunLater({}, [this] { CheckVitals(); }, paused_until_);
  simulation_.processes_[number_] = this;
  simulation_.roused_.push_back(number_);
}

Process::~Process() {
  Silence();
  simulation_.processes_.erase(number_);
  simulation_.agenda_.erase({next_turn_, number_});
  for (Thread& thread : threads_) simulation_.owners_.erase(&thread.loop.transport());
}

void Process::Pause(Duration length) {
  paused_until_ = std::max(paused_until_, simulation_.Now() + length);
  simulation_.roused_.push_back(number_);
}

void Process::HangInWrite(const std::string& path, Duration length) {
  first_loop_hung_until_ = simulation_.Now() + length;
  simulation_.roused_.push_back(number_);
  RunLater(length, [work = disk_watch_.Begin(path)] {}, paused_until_);
}

void Process::RunLater(Duration wait, Task task, const Time& not_before) {
  const auto place = unfinished_.insert(unfinished_.end(), std::move(task));
  simulation_.After(wait, [=, this, &not_before, alive = alive_] {
    if (!*alive) return;
    Task due = std::move(*place);
    unfinished_.erase(place);
    const Time start = std::max(paused_until_, not_before);
    start > simulation_.Now() ? RunLater(start - simulation_.Now(), std::move(due), not_before)
                              : due();
  });
}

void Process::CheckVitals() {
  simulation_.Now() < first_loop_hung_until_ ? disk_watch_.Check() : vitals_.Check();
  RunLater(
      std::min(Vitals::kCheckInterval, clock_.LongestSleep()), [this] { CheckVitals(); },
      paused_until_);
}

// As under a Driver, an idle process wakes often enough for its clock to see no stall.
Time Process::NextTurnOf(const rpc::Loop& loop) const {
  const Duration behind = clock_.skipped();
  const Time due = std::min(loop.NextTurn(), last_turn_ + clock_.LongestSleep() - behind);
  const Time hung = &loop == &threads_.front().loop ? first_loop_hung_until_ : Time::min();
  return std::max({due + behind, paused_until_, hung});
}

rpc::Endpoint& Process::AddLoop(std::unique_ptr<net::Transport> transport) {
  simulation_.owners_[transport.get()] = number_;
  return threads_.emplace_back(world_, std::move(transport), identity_).endpoint;
}

}  // namespace gradwire::sim
