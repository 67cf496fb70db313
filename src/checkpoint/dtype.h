#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace tetrad {

// How a row of weights is encoded.
enum class DType { f32, f16, bf16, q8_0, mxfp4 };

// The quantised types give each run of this many columns its own scale.
constexpr size_t kBlockColumns = 32;

// Column j is `scale * codes[j]`.
struct Q8Block {
  uint16_t scale;  // float16
  std::array<int8_t, kBlockColumns> codes;
};

// Byte j holds column j in its low nibble and column j + 16 in its high one, as in GGUF.
// A column is `kDoubledFp4[nibble] / 2 * 2^(exponent - 127)`.
struct Mxfp4Block {
  uint8_t exponent;
  std::array<uint8_t, kBlockColumns / 2> codes;
};

constexpr std::array<int8_t, 16> kDoubledFp4 = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

const char* dtype_name(DType type);

// A quantised row is padded with zeros to whole blocks.
size_t row_bytes(DType type, size_t columns);

// `to` is `from` itself, f32 (exact) or q8_0 (rounded). A weight that is not finite stays so.
void convert_row(DType from, const std::byte* in, DType to, std::byte* out, size_t columns);

}  // namespace tetrad
