// The rules for living beside the interpreter. No thread of the library ever takes the GIL, so the
// library can always stop, even while the interpreter does.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "gradwire/buffer.h"
#include "gradwire/config.h"
#include "gradwire/status.h"

namespace gradwire::python {

namespace nb = nanobind;
using Timeout = std::optional<double>;  // Seconds, or Python's None.

// Releases the GIL for its lifetime.
class Unlocked {
 public:
  Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked();

  // Config::interrupted: runs Python's signal handlers, and says whether one has raised.
  static bool Interrupted();

 private:
  friend class Relocked;
  Unlocked* outer_;  // A signal handler may block too.
  PyThreadState* thread_;
  bool raised_ = false;
};

// Takes the GIL back for its lifetime, inside an Unlocked of the same thread.
class Relocked {
 public:
  Relocked();
  Relocked(const Relocked&) = delete;
  Relocked& operator=(const Relocked&) = delete;
  ~Relocked();

 private:
  Unlocked* wait_;
};

// The one way to run Python code from here, since the interpreter may end the thread meanwhile.
nb::object CallPython(nb::handle function, const nb::tuple& arguments = nb::make_tuple());

// Runs `work` without the GIL. Throws what a signal handler raised meanwhile.
template <typename Work>
auto WithoutGil(const Work& work) {
  auto result = [&] {
    const Unlocked unlocked;
    return work();
  }();
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return result;
}

// Something that may be destroyed only with the GIL.
class Garbage {
 public:
  virtual ~Garbage() = default;
  // From any thread, without blocking.
  static void Discard(Garbage* garbage);
  // With the GIL: destroys what has been discarded.
  static void Collect();

 private:
  Garbage* next_ = nullptr;
};

// Shares a Python reference with the library, which may drop it on any thread.
template <typename T>
std::shared_ptr<T> Hold(T reference) {
  struct Held : Garbage {
    T value;
  };
  auto* held = new Held;
  held->value = std::move(reference);
  return {&held->value, [held](T*) { Garbage::Discard(held); }};
}

inline void OrThrow(const Status& status) {
  if (!status.ok()) throw Error(status);
}

// Raises the gradwire.Error of that code, or what a signal handler raised meanwhile.
void SetPythonError(const Status& status);

// For text from a peer, which need not be UTF-8.
nb::str ToStr(std::string_view text);
nb::bytes ToBytes(const Buffer& buffer);
// Shares large payloads, since bytes cannot change.
Buffer ToBuffer(const nb::bytes& bytes);
std::optional<Duration> ToDuration(Timeout seconds);

}  // namespace gradwire::python
