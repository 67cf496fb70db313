#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

namespace tetrad {

static_assert(std::endian::native == std::endian::little, "checkpoints are read as little-endian");

constexpr size_t ceil_div(size_t value, size_t unit) { return (value + unit - 1) / unit; }
constexpr size_t round_up(size_t value, size_t unit) { return ceil_div(value, unit) * unit; }

inline float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline float half_to_float(uint16_t bits) {
  // Read as float32, the shifted bits are the value times 2^-112, for subnormals too.
  const uint32_t shifted = (bits & 0x7fffU) << 13;
  const uint32_t scaled = std::bit_cast<uint32_t>(std::bit_cast<float>(shifted) * 0x1p112F);
  const uint32_t not_finite = shifted >= (0x7c00U << 13) ? 0x7f800000U : 0;
  return std::bit_cast<float>(scaled | not_finite | ((bits & 0x8000U) << 16));
}

// Rounds to the nearest half, ties to even.
inline uint16_t float_to_half(float value) {
  const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 16) & 0x8000U;
  const uint32_t magnitude = std::bit_cast<uint32_t>(value) & 0x7fffffffU;
  if (magnitude > 0x7f800000U) return static_cast<uint16_t>(sign | 0x7e00U);
  const auto size = std::bit_cast<float>(magnitude);
  if (size >= 65520.0F) return static_cast<uint16_t>(sign | 0x7c00U);
  // Floats near 0.5 are 2^-24 apart, as subnormal halves are, so the addition does the rounding.
  if (size < 0x1p-14F) return static_cast<uint16_t>(sign | (std::bit_cast<uint32_t>(size + 0.5F) & 0x7ffU));
  const uint32_t rounded = magnitude + 0xfffU + ((magnitude >> 13) & 1U);
  return static_cast<uint16_t>(sign | ((rounded >> 13) - (112U << 10)));
}

// Adding this to a float under 2^22 in size leaves the nearest integer in the low bits of the sum.
constexpr float kRoundingOffset = 0x1.8p23F;

// Nearest integer, ties to even. Unlike a cast, it vectorises everywhere and is defined for NaN.
inline int32_t round_small(float value) {
  return static_cast<int32_t>(std::bit_cast<uint32_t>(value + kRoundingOffset) -
                              std::bit_cast<uint32_t>(kRoundingOffset));
}

// The SplitMix64 output function: counter-based random bits.
constexpr uint64_t mix_bits(uint64_t counter) {
  uint64_t bits = (counter + 1) * 0x9e3779b97f4a7c15ULL;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebULL;
  return bits ^ (bits >> 31);
}

}  // namespace tetrad
