#include "sim/simulation.h"

#include <algorithm>
#include <cstdio>

namespace gradwire::sim {

bool Simulation::RunUntil(const std::function<bool()>& done, Duration limit) {
  const Time deadline = now_ + limit;
  while (!done()) {
    Time next = events_.empty() ? kNever : events_.begin()->first;
    rpc::Loop* due = nullptr;
    for (Process* process : processes_) {
      for (Process::Thread& thread : process->threads_) {
        const Time turn = std::max(thread.loop.NextTurn(), process->paused_until_);
        if (turn >= next) continue;
        next = turn;
        due = &thread.loop;
      }
    }
    if (next > deadline || now_ > deadline) {
      now_ = std::max(now_, deadline);
      return false;
    }
    // Work takes time, so that a loop which spins is caught by the limit.
    now_ = std::max(next, now_ + std::chrono::microseconds(1));
    if (due != nullptr) {
      due->Turn();
    } else {
      events_.extract(events_.begin()).mapped()();
    }
  }
  return true;
}

void Simulation::Note(const std::string& line) const {
  if (verbose)
    std::printf("%10.6f %s\n", std::chrono::duration<double>(Wall()).count(), line.c_str());
}

Process::Process(Simulation& simulation, std::string host, const std::string& name, NodeId id)
    : simulation_(simulation),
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
  simulation_.processes_.push_back(this);
}

Process::~Process() {
  Silence();
  std::erase(simulation_.processes_, this);
}

rpc::Endpoint& Process::AddLoop(std::unique_ptr<transport::Transport> transport) {
  return threads_.emplace_back(world_, std::move(transport), identity_).endpoint;
}

}  // namespace gradwire::sim
