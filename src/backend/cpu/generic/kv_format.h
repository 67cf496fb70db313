#pragma once

#include "backend/cpu/generic/row_kernels.h"
#include "checkpoint/config.h"

namespace tetrad::cpu {

// Rounds queries, keys and values so that attention's sums of products fit 32 bits.
template <class Isa>
struct KvFormat {
  // Of a value and of a softmax weight: a page's 32 products then fit.
  static constexpr int kLargestValue = 8190;
  static_assert(int64_t{kLargestValue + 1} * (kLargestValue + 1) * kPageTokens <= INT32_MAX);

  static size_t padded(size_t head_dim) { return (head_dim + kKvGroup - 1) / kKvGroup * kKvGroup; }

  // Rounds a query or a key, and returns its scale. Pair i goes to `out[i * stride]`. The product of two such vectors
  // is at most that of their lengths.
  static float round_pairs(const float* values, size_t size, uint32_t* out, size_t stride) {
    const float by_length = __builtin_sqrtf(RowKernels<Isa>::dot(values, values, size)) / 46'000;
    const float by_size = largest(values, size) / 32'767;
    const float scale = by_size > by_length ? by_size : by_length;
    int16_t rounded[kMaxHeadDim];
    round(values, size, scale > 1e-30F ? 1 / scale : 0, rounded);
    for (size_t pair = 0; pair < padded(size) / 2; ++pair) std::memcpy(out + pair * stride, rounded + 2 * pair, 4);
    return scale;
  }

  static void store(const float* key, const float* value, size_t size, size_t slot, std::byte* page) {
    auto& scales = *reinterpret_cast<KvScales*>(page);
    auto* keys = reinterpret_cast<uint32_t*>(page + sizeof scales);
    const size_t pairs = padded(size) / 2;
    scales.key[slot] = round_pairs(key, size, keys + slot / kKvGroup * kKvGroup * pairs + slot % kKvGroup, kKvGroup);

    const float most = largest(value, size);
    const float inverse = kLargestValue / (most < 0x1p-24F ? 0x1p-24F : most);
    scales.value_log2[slot] = -__builtin_log2f(inverse);
    scales.value_inverse[slot] = inverse + 0 * (most + scales.key[slot]);
    int16_t rounded[kMaxHeadDim];
    round(value, size, inverse, rounded);
    auto* values = reinterpret_cast<int16_t*>(keys + kPageTokens * pairs) + slot / 2 * 2 * kKvGroup + slot % 2;
    for (size_t group = 0; group < 2 * pairs; group += kKvGroup) {
      for (size_t i = 0; i < kKvGroup; ++i) values[group * kPageTokens + 2 * i] = rounded[group + i];
    }
  }

 private:
  static float largest(const float* values, size_t size) {
    int32_t most = 0;  // compared as integers, a NaN is larger than any number
    for (size_t i = 0; i < size; ++i) {
      const int32_t bits = __builtin_bit_cast(int32_t, values[i]) & 0x7fffffff;
      most = bits > most ? bits : most;
    }
    return __builtin_bit_cast(float, most);
  }

  static void round(const float* values, size_t size, float factor, int16_t* out) {
    for (size_t i = 0; i < size; ++i)
      out[i] = static_cast<int16_t>(__builtin_bit_cast(uint32_t, values[i] * factor + VectorMath<Isa>::kRounding));
    for (size_t i = size; i < padded(size); ++i) out[i] = 0;
  }
};

}  // namespace tetrad::cpu
