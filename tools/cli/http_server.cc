#include "cli/http_server.h"

#include <httplib.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cli/output.h"
#include "cli/status_json.h"

namespace gradwire::cli {
namespace {

void Answer(httplib::Response& response, bool ok, std::string_view text) {
  response.status = ok ? 200 : 503;
  response.set_content(StrCat(text, "\n"), "text/plain");
}

std::string Label(std::string_view name, std::string_view value) {
  std::string text = StrCat(name, "=\"");
  for (const char c : value) {
    if (c == '\\' || c == '"' || c == '\n') text += '\\';
    text += c == '\n' ? 'n' : c;
  }
  return text + '"';
}

std::string LabelOf(const NodeInfo& node) { return Label("node", node.id.ToString()); }
std::string LabelOf(const TableCounters& table) { return Label("table", table.name); }

// One family in Prometheus's text format, with a sample for each node or table.
std::string Family(std::string_view name, std::string_view help, const auto& subjects,
                   const auto& value) {
  std::string text = StrCat("# HELP gradwire_", name, " ", help, ".\n# TYPE gradwire_", name,
                            name.ends_with("_total") ? " counter\n" : " gauge\n");
  for (const auto& subject : subjects)
    text +=
        StrCat("gradwire_", name, "{", LabelOf(subject), "} ", std::invoke(value, subject), "\n");
  return text;
}

}  // namespace

HttpServer::HttpServer(std::vector<Node*> nodes) : nodes_(std::move(nodes)) {}

HttpServer::~HttpServer() {
  if (!thread_.joinable()) return;
  server_->stop();
  thread_.join();
}

Status HttpServer::Start() {
  Config config = nodes_.front()->config();
  if (config.http_port == 0) return {};
  if (config.role == Role::kScheduler) {
    config.message_timeout = std::chrono::seconds(2);
    auto admin = Admin::Connect(config);
    GW_RETURN_IF_ERROR(admin);
    admin_ = std::move(*admin);
  }

  server_ = std::make_unique<httplib::Server>();
  server_->new_task_queue = [] { return new httplib::ThreadPool(4); };
  // An idle connection would hold one of those threads, and delay the exit.
  server_->set_keep_alive_max_count(1).set_keep_alive_timeout(1).set_read_timeout(1);
  server_->set_payload_max_length(0);
  // The default would let two processes share the port unnoticed.
  server_->set_socket_options([](int socket) {
    const int yes = 1;
    ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  });
  AddRoutes();
  if (!server_->bind_to_port(config.http_host == "*" ? "0.0.0.0" : config.http_host,
                             config.http_port)) {
    return Fail(Code::kUnavailable, "cannot serve HTTP on port ", config.http_port, " of ",
                config.http_host, "; choose another `http_port` or `http_host`");
  }
  thread_ = std::thread([this] { server_->listen_after_bind(); });
  // Until then it would not notice a stop.
  while (!server_->is_running()) std::this_thread::yield();
  return {};
}

void HttpServer::AddRoutes() {
  using httplib::Request;
  using httplib::Response;
  server_->set_pre_routing_handler([](const Request& request, Response& response) {
    using Handled = httplib::Server::HandlerResponse;
    if (request.method == "GET" || request.method == "HEAD") return Handled::Unhandled;
    response.status = 405;
    response.set_header("Allow", "GET, HEAD");
    return Handled::Handled;
  });
  server_->Get("/metrics", [this](const Request&, Response& response) {
    response.set_content(Metrics(), "text/plain; version=0.0.4; charset=utf-8");
  });
  server_->Get("/healthz", [this](const Request&, Response& response) {
    const bool alive = std::ranges::count(nodes_, NodeState::kFinished, &Node::state) == 0;
    Answer(response, alive, alive ? "ok" : "finished");
  });
  server_->Get("/readyz", [this](const Request&, Response& response) {
    const ClusterState job = nodes_.front()->cluster_state();
    Answer(response, job != ClusterState::kStarting && job != ClusterState::kExit, ToString(job));
  });
  if (admin_ == nullptr) return;
  for (const auto& route : {std::pair("/state", &StateJson), std::pair("/nodes", &NodesJson)}) {
    server_->Get(route.first, [this, json = route.second](const Request&, Response& response) {
      const auto status = AskScheduler();
      if (!status.ok()) return Answer(response, false, status.status().message());
      response.set_content(JsonLine(json(*status)), "application/json");
    });
  }
}

Result<JobStatus> HttpServer::AskScheduler() {
  const std::scoped_lock lock(admin_mutex_);
  return admin_->GetStatus();
}

// The scheduler speaks for the whole job, since workers serve no HTTP.
std::string HttpServer::Metrics() {
  JobStatus job;
  if (admin_ != nullptr) {
    if (auto status = AskScheduler(); status.ok()) job = std::move(*status);
  }
  std::vector<NodeInfo>& nodes = job.nodes;
  for (const Node* own : nodes_) {
    if (std::ranges::count(nodes, own->id(), &NodeInfo::id) > 0) continue;
    nodes.push_back({.id = own->id(),
                     .alive = own->state() != NodeState::kFinished,
                     .counters = own->counters()});
  }
  std::string text = Family("node_up", "Whether the node is alive", nodes,
                            [](const NodeInfo& node) { return node.alive ? 1 : 0; });
  for (const auto& counter : kCounters) {
    text += Family(counter.metric, counter.help, nodes,
                   [&counter](const NodeInfo& node) { return node.counters.*counter.member; });
  }
  for (const auto& counter : kTableCounters) {
    if (!job.tables.empty())
      text += Family(counter.metric, counter.help, job.tables, counter.member);
  }
  return text;
}

}  // namespace gradwire::cli
