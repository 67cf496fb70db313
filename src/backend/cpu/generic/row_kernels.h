#pragma once

#include "backend/cpu/generic/vector_math.h"
#include "backend/cpu/kernels.h"

namespace tetrad::cpu {

// The kernels that work on one row of activations.
template <class Isa>
struct RowKernels {
  using V = VectorMath<Isa>;
  using Floats = typename V::Floats;
  using Ints = typename V::Ints;
  static constexpr size_t kLanes = V::kLanes;

  static float dot(const float* a, const float* b, size_t size) {
    Floats sums[4] = {};
    size_t i = 0;
    for (; i + 4 * kLanes <= size; i += 4 * kLanes) {
      for (size_t k = 0; k < 4; ++k) {
        sums[k] = V::multiply_add(V::load(a + i + k * kLanes), V::load(b + i + k * kLanes), sums[k]);
      }
    }
    float total = V::sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
    for (; i < size; ++i) total += a[i] * b[i];
    return total;
  }

  static void rms_norm(const float* in, const float* weight, float epsilon, size_t size, float* out) {
    const float scale = 1 / __builtin_sqrtf(dot(in, in, size) / static_cast<float>(size) + epsilon);
    for (size_t i = 0; i < size; ++i) out[i] = in[i] * scale * weight[i];
  }

  static void swiglu(const float* gate_and_linear, const SwiGlu& form, float* out) {
    float gates[kBlockColumns];
    float linears[kBlockColumns];
    for (size_t i = 0; i < kBlockColumns; ++i) {
      gates[i] = gate_and_linear[2 * i];
      linears[i] = gate_and_linear[2 * i + 1];
    }
    const Floats limit = V::splat(form.limit);
    for (size_t i = 0; i < kBlockColumns; i += kLanes) {
      const Floats gate = V::at_most(V::load(gates + i), limit);
      const Floats linear = V::at_least(V::at_most(V::load(linears + i), limit), -limit);
      V::store(out + i, gate / (1 + V::exp(V::at_most(gate * -form.alpha, V::splat(60)))) * (linear + form.offset));
    }
  }

  static void to_halves(const float* values, size_t count, uint16_t* out) {
    const Floats limit = V::splat(65504);
    for (size_t i = 0; i < count; i += kLanes)
      V::to_halves(V::at_least(V::at_most(V::load(values + i), limit), -limit), out + i);
  }

  template <class Block>
  static void quantize(const float* values, size_t count, std::byte* blocks) {
    auto* block = reinterpret_cast<Block*>(blocks);
    for (; count >= kBlockColumns; count -= kBlockColumns, values += kBlockColumns) quantize_block(values, *block++);
    if (count == 0) return;
    float padded[kBlockColumns] = {};
    std::memcpy(padded, values, count * sizeof(float));
    quantize_block(padded, *block);
  }

 private:
  // Rounds to integers of at most `top` in size, and returns their scale.
  static float round_block(const float* values, float top, int32_t* rounded) {
    Ints bits = {};  // compared as integers, a NaN is larger than any number
    for (size_t i = 0; i < kBlockColumns; i += kLanes) {
      const Ints size = reinterpret_cast<Ints>(V::load(values + i)) & 0x7fffffff;
      bits = size > bits ? size : bits;
    }
    const auto most = __builtin_bit_cast(float, V::largest(bits));
    const float inverse = most > 1e-30F ? top / most : 0;
    const Floats rounding = V::splat(0x1.8p23F);
    for (size_t i = 0; i < kBlockColumns; i += kLanes) {
      // The low 16 bits of the sum are the integer, whatever the value was.
      const Ints low = reinterpret_cast<Ints>(V::load(values + i) * inverse + rounding) & 0xffff;
      const Ints integer = (low ^ 0x8000) - 0x8000;
      std::memcpy(rounded + i, &integer, sizeof integer);
    }
    return most / top;
  }

  static void quantize_block(const float* values, Block8& block) {
    int32_t rounded[kBlockColumns];
    block.scale = round_block(values, 127, rounded) / 2;
    int32_t sums[4] = {};
    for (size_t i = 0; i < kBlockColumns; ++i) block.values[i] = static_cast<int8_t>(rounded[i]);
    for (size_t i = 0; i < kBlockColumns; i += 4) {
      for (size_t k = 0; k < 4; ++k) sums[k] += rounded[i + k];
    }
    block.start[0] = static_cast<int16_t>(-kFp4Offset * (sums[0] + sums[1]));
    block.start[1] = static_cast<int16_t>(-kFp4Offset * (sums[2] + sums[3]));
  }

  static void quantize_block(const float* values, Block16& block) {
    int32_t rounded[kBlockColumns];
    block.scale = round_block(values, 32767, rounded);
    for (size_t i = 0; i < kBlockColumns; ++i) block.values[i] = static_cast<int16_t>(rounded[i]);
  }
};

}  // namespace tetrad::cpu
