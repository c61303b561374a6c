// How the binding uses the GIL. No thread of the library ever takes the GIL, so the library can
// always stop, even while the interpreter shuts down.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <optional>
#include <string_view>
#include <type_traits>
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

  // Serves as Config::interrupted. Runs Python's signal handlers, and says whether one has raised.
  static bool Interrupted();

 private:
  friend class Relocked;
  Unlocked* outer_;  // The thread's enclosing Unlocked, since a signal handler may block too.
  PyThreadState* thread_;
  bool raised_ = false;  // A signal handler has raised during this object's lifetime.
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

// All calls into Python go through this, which copes with the interpreter ending the thread.
nb::object CallPython(nb::handle function, const nb::tuple& arguments = nb::make_tuple());

// Runs `work` without the GIL. Throws what a signal handler raised meanwhile.
template <typename Work>
auto WithoutGil(const Work& work) {
  const auto run = [&] {
    const Unlocked unlocked;
    return work();
  };
  if constexpr (std::is_void_v<decltype(work())>) {
    run();
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
  } else {
    auto result = run();
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    return result;
  }
}

// Something that may be destroyed only with the GIL.
class Garbage {
 public:
  virtual ~Garbage() = default;
  // Queues `garbage` for Collect. Any thread may call this, and it does not block.
  static void Discard(Garbage* garbage);
  // Destroys what has been discarded. The caller must hold the GIL.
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

// Raises the gradwire.Error for the status's code, or what a signal handler raised meanwhile.
void SetPythonError(const Status& status);

// Escapes bytes that are not UTF-8, since a peer's text may have them.
nb::str ToStr(std::string_view text);
nb::bytes ToBytes(const Buffer& buffer);
// Shares a large payload instead of copying it, which is safe because `bytes` is immutable.
Buffer ToBuffer(const nb::bytes& bytes);
std::optional<Duration> ToDuration(Timeout seconds);

}  // namespace gradwire::python
