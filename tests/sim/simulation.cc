#include "sim/simulation.h"

#include <algorithm>
#include <cstdio>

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
      due->next_loop_->Turn();
    } else {
      events_.extract(events_.begin()).mapped()();
    }
  }
  return true;
}

void Simulation::Rouse(const transport::Transport& transport) {
  const auto owner = owners_.find(&transport);
  if (owner != owners_.end()) roused_.push_back(owner->second);
}

void Simulation::Reschedule(Process& process) {
  const Time before = std::exchange(process.next_turn_, kNever);
  for (Process::Thread& thread : process.threads_) {
    const Time turn = std::max(thread.loop.NextTurn(), process.paused_until_);
    if (turn >= process.next_turn_) continue;
    process.next_turn_ = turn;
    process.next_loop_ = &thread.loop;
  }
  if (process.next_turn_ == before) return;
  agenda_.erase({before, process.number_});
  agenda_.emplace(process.next_turn_, process.number_);
}

void Simulation::Note(const std::string& line) const {
  if (verbose)
    std::printf("%10.6f %s\n", std::chrono::duration<double>(Wall()).count(), line.c_str());
}

Process::Process(Simulation& simulation, std::string host, const std::string& name, NodeId id)
    : simulation_(simulation),
      number_(++simulation.last_process_),
      host_(std::move(host)),
      identity_{1, id, simulation.random.Next() | 1},
      log_(simulation, name, 0,
           [&simulation](const LogEvent& event) {
             if (simulation.verbose) simulation.Note(event.ToString());
           }),
      world_{simulation, simulation.disk, log_, stats_, [this](Task task) {
               simulation_.After(simulation_.random.UpTo(std::chrono::milliseconds(20)),
                                 [alive = alive_, task = std::move(task)] {
                                   if (*alive) task();
                                 });
             }} {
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
  paused_until_ = simulation_.Now() + length;
  simulation_.roused_.push_back(number_);
}

rpc::Endpoint& Process::AddLoop(std::unique_ptr<transport::Transport> transport) {
  simulation_.owners_[transport.get()] = number_;
  return threads_.emplace_back(world_, std::move(transport), identity_).endpoint;
}

}  // namespace gradwire::sim
