// Runs one loop, written once, with the widest vectors that the CPU has.
//
// The compiler vectorizes without reordering or fusing arithmetic, so every choice gives the same
// bits. The choice is a plain branch, as ifunc resolvers run before the sanitizers have started.
#pragma once

#include <cstdint>

namespace gradwire::store {

// An instruction set. A CPU that has one of these also has the earlier ones.
enum class Isa : uint8_t { kBaseline, kAvx2, kAvx512 };

#if defined(__x86_64__)

inline Isa BestIsa() {
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) return Isa::kAvx512;
  return __builtin_cpu_supports("avx2") ? Isa::kAvx2 : Isa::kBaseline;
}

template <typename Loop>
[[gnu::target("avx2"), gnu::flatten]] auto RunWithAvx2(Loop loop) {
  return loop();
}

template <typename Loop>
[[gnu::target("avx512f,avx512bw,avx512dq"), gnu::flatten]] auto RunWithAvx512(Loop loop) {
  return loop();
}

template <typename Loop>
auto Vectorized(Isa isa, Loop loop) {
  if (isa == Isa::kAvx512) return RunWithAvx512(loop);
  return isa == Isa::kAvx2 ? RunWithAvx2(loop) : loop();
}

#else

inline Isa BestIsa() { return Isa::kBaseline; }

template <typename Loop>
auto Vectorized(Isa /*isa*/, Loop loop) {
  return loop();
}

#endif

}  // namespace gradwire::store
