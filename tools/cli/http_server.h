#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "gradwire/admin.h"
#include "gradwire/node.h"

namespace httplib {
class Server;
}

namespace gradwire::cli {

// The read-only HTTP endpoints of a stock process; see docs/debugging.md.
class HttpServer {
 public:
  // `nodes` must outlive it.
  explicit HttpServer(std::vector<Node*> nodes);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  // Listens where the first node's settings say, if they name a port.
  Status Start();

 private:
  void AddRoutes();
  // Only for a process that has the scheduler.
  Result<JobStatus> AskScheduler();
  std::string Metrics();

  const std::vector<Node*> nodes_;
  std::mutex admin_mutex_;
  std::unique_ptr<Admin> admin_;
  std::unique_ptr<httplib::Server> server_;
  std::thread thread_;
};

}  // namespace gradwire::cli
