#include "interpreter.h"

#include <unistd.h>

#include <atomic>

namespace gradwire::python {
namespace {

// Like the interpreter, these are global. The list of discarded objects has no lock, since a fork
// could leave a lock held.
thread_local Unlocked* innermost_wait = nullptr;
std::atomic<Garbage*> discarded = nullptr;

// Before Python 3.14, a finalizing interpreter ends a daemon thread that asks for the GIL by
// unwinding its stack, which aborts the process in nanobind's frames. This makes the thread hang,
// as later versions do. It uses a destructor, since a catch would not work inside another catch.
template <typename Work>
[[gnu::noinline]] void HangIfEnded(const Work& work) {
  struct Trap {
    ~Trap() {
      if (!armed) return;
      while (true) ::pause();
    }
    bool armed = true;
  } trap;
  work();
  trap.armed = false;
}

void TakeGil(PyThreadState* thread) {
  HangIfEnded([thread] { PyEval_RestoreThread(thread); });
}

}  // namespace

Unlocked::Unlocked() : outer_(std::exchange(innermost_wait, this)), thread_(PyEval_SaveThread()) {}

Unlocked::~Unlocked() {
  TakeGil(thread_);
  innermost_wait = outer_;
  if (!raised_) Garbage::Collect();
}

bool Unlocked::Interrupted() {
  Unlocked* wait = innermost_wait;
  if (wait == nullptr) return false;
  if (!wait->raised_) {
    const Relocked locked;
    wait->raised_ = PyErr_CheckSignals() != 0;
  }
  return wait->raised_;
}

Relocked::Relocked() : wait_(std::exchange(innermost_wait, nullptr)) { TakeGil(wait_->thread_); }

Relocked::~Relocked() {
  PyEval_SaveThread();
  innermost_wait = wait_;
}

nb::object CallPython(nb::handle function, const nb::tuple& arguments) {
  PyObject* result = nullptr;
  HangIfEnded([&] { result = PyObject_CallObject(function.ptr(), arguments.ptr()); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

void Garbage::Discard(Garbage* garbage) {
  garbage->next_ = discarded.load();
  while (!discarded.compare_exchange_weak(garbage->next_, garbage)) {
  }
}

void Garbage::Collect() {
  for (Garbage* next = discarded.exchange(nullptr); next != nullptr;) {
    delete std::exchange(next, next->next_);
  }
}

void SetPythonError(const Status& status) {
  try {
    const nb::object error =
        CallPython(nb::module_::import_("gradwire._errors").attr("from_status"),
                   nb::make_tuple(ToStr(ToString(status.code())), ToStr(status.message()),
                                  ToStr(ToString(status.outcome()))));
    PyErr_SetObject(error.type().ptr(), error.ptr());
  } catch (nb::python_error& interrupt) {
    interrupt.restore();  // If a translator threw this, it would become a RuntimeError.
  }
}

nb::str ToStr(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

nb::bytes ToBytes(const Buffer& buffer) { return nb::bytes(buffer.data(), buffer.size()); }

Buffer ToBuffer(const nb::bytes& bytes) {
  constexpr size_t kSharedBytes = 8192;
  if (bytes.size() < kSharedBytes) return Buffer::Copy({bytes.c_str(), bytes.size()});
  return {Hold<nb::object>(bytes), const_cast<char*>(bytes.c_str()), bytes.size()};
}

std::optional<Duration> ToDuration(Timeout seconds) {
  if (!seconds) return {};
  if (!(*seconds >= 0)) {
    throw Error({Code::kInvalidArgument, "a timeout is a number of seconds from 0 up, or None"});
  }
  const std::chrono::duration<double> wait(*seconds);
  return wait < Duration::max() / 2 ? std::chrono::duration_cast<Duration>(wait) : Duration::max();
}

}  // namespace gradwire::python
