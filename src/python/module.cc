#include <unistd.h>

#include <cstdlib>

#include "bindings.h"
#include "future.h"
#include "gradwire/version.h"

namespace gradwire::python {
namespace {

void TranslateError(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    SetPythonError(error.status());
  }
}

// Turns this process's exit status from 0 into 1. Python's exit handlers cannot set the status, so
// a C handler does, once the interpreter has shut down and flushed its files. glibc lets a handler
// call exit again, and then runs the remaining handlers.
void FailAtExit() {
  static pid_t failed = 0;  // A forked child inherits the handler.
  failed = ::getpid();
  const auto handler = [](int status, void* /*payload*/) {
    if (status % 256 == 0 && ::getpid() == failed) std::exit(EXIT_FAILURE);
  };
  if (::on_exit(handler, nullptr) != 0) throw std::bad_alloc();
}

void BindModule(nb::module_& module) {
  // Daemon threads and forked children hold objects until the exit, which is not a leak.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(TranslateError);
  module.attr("version") = ToStr(Version());
  module.def("fail_at_exit", FailAtExit);

  nb::class_<NodeHandle> node(module, "Node");
  BindNode(node);
  BindMessages(module, node);
  BindTables(module);
  BindReader(module);
  BindLookup(module);

  nb::class_<Process>(module, "Process")
      .def(nb::new_([] { return std::make_shared<Process>(); }))
      .def("start", &Process::Start)
      .def("nodes", &Process::Nodes)
      .def("finish", &Process::Finish, nb::arg().none())
      .def("close", &Process::Close)
      .def("run_next", [](const Process& process) { return process.mailbox()->RunNext(); });

  nb::class_<Future>(module, "Future")
      .def("wait", &Future::Wait, nb::arg().none())
      .def("get", [](const Future& future) { return ToList(future.Get()); })
      .def("cancel", &Future::Cancel)
      .def("on_done", &Future::OnDone);
}

}  // namespace

Role ToRole(std::string_view name) {
  for (const Role role : {Role::kScheduler, Role::kServer, Role::kWorker}) {
    if (name == ToString(role)) return role;
  }
  throw Error({Code::kInvalidArgument,
               "a role is scheduler, server or worker, not \"" + std::string(name) + "\""});
}

nb::dict ToDict(const StateParts& parts) {
  nb::dict dict;
  for (const auto& [name, bytes] : parts) dict[ToStr(name)] = ToBytes(bytes);
  return dict;
}

nb::list ToList(const std::vector<Buffer>& buffers) {
  nb::list list;
  for (const Buffer& buffer : buffers) list.append(ToBytes(buffer));
  return list;
}

}  // namespace gradwire::python

NB_MODULE(_core, module) { gradwire::python::BindModule(module); }
