#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

// Float kernels are written once, on the compiler's vector types, and compiled for each instruction set. `Isa` has
//   Floats, Ints             vectors of the same number of lanes, at most 16
//   multiply_add(a, b, c)    a * b + c, fused or not, but the same wherever it is used
//   from_halves(pointer), to_halves(vector, pointer)
//   any(mask)
// Each `Isa` lives in an unnamed namespace, which keeps one set's instantiations from the others.
namespace tetrad::cpu {

template <class Isa>
struct VectorMath : Isa {
  using Floats = typename Isa::Floats;
  using Ints = typename Isa::Ints;
  using Isa::multiply_add;
  static constexpr size_t kLanes = sizeof(Floats) / sizeof(float);

  static Floats splat(float value) { return value - Floats{}; }
  static Floats load(const float* from) {
    Floats vector;
    std::memcpy(&vector, from, sizeof vector);
    return vector;
  }
  static void store(float* to, Floats vector) { std::memcpy(to, &vector, sizeof vector); }

  // These keep a NaN in `value`.
  static Floats at_most(Floats value, Floats limit) { return limit < value ? limit : value; }
  static Floats at_least(Floats value, Floats limit) { return limit > value ? limit : value; }

  static float sum(Floats vector) {
    float total = 0;
    for (size_t lane = 0; lane < kLanes; ++lane) total += vector[lane];
    return total;
  }

  template <class Vector>
  static auto largest(Vector vector) {
    auto most = vector[0];
    for (size_t lane = 1; lane < kLanes; ++lane) most = vector[lane] > most ? vector[lane] : most;
    return most;
  }

  // Within 3e-6 of e^x, relatively, for x from -60 to 80, and exactly 1 at 0. Below that range it is 0, which keeps
  // subnormals, and the time that some processors take over them, out of the sums.
  static Floats exp(Floats x) {
    const Floats rounding = splat(0x1.8p23F);
    const Floats shifted = multiply_add(x, splat(1.44269504F), rounding);  // the power of two, in the low bits
    const Floats r = multiply_add(shifted - rounding, splat(-0.693147181F), x);
    Floats series = splat(1.0F / 720);
    series = multiply_add(series, r, splat(1.0F / 120));
    series = multiply_add(series, r, splat(1.0F / 24));
    series = multiply_add(series, r, splat(1.0F / 6));
    series = multiply_add(series, r, splat(0.5F));
    series = multiply_add(series, r, splat(1));
    series = multiply_add(series, r, splat(1));
    const auto power = reinterpret_cast<Floats>(((reinterpret_cast<Ints>(shifted) + 127) & 0xff) << 23);
    return x < splat(-60) ? Floats{} : series * power;
  }
};

}  // namespace tetrad::cpu
