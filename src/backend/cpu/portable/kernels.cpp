// Kernels for any processor: plain loops, shaped so that a compiler can vectorise them.

#include "backend/cpu/generic/make_kernels.h"
#include "base/numbers.h"

namespace tetrad::cpu {
namespace {

struct Portable {
  using Floats = float __attribute__((vector_size(16)));
  using Ints = int32_t __attribute__((vector_size(16)));

  static Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
  static bool any(Ints mask) { return (mask[0] | mask[1] | mask[2] | mask[3]) != 0; }
  static Floats from_halves(const uint16_t* in) {
    Floats values;
    for (size_t lane = 0; lane < 4; ++lane) values[lane] = half_to_float(in[lane]);
    return values;
  }
  static void to_halves(Floats values, uint16_t* out) {
    for (size_t lane = 0; lane < 4; ++lane) out[lane] = float_to_half(values[lane]);
  }
};

struct PlainTile {
  int16_t weights[kTileRows][kBlockColumns];
  float scales[kTileRows];

  explicit PlainTile(const Mxfp4Tile& tile) {
    for (size_t row = 0; row < kTileRows; ++row) {
      scales[row] = std::bit_cast<float>(uint32_t{tile.exponents[row]} << 23);
      for (size_t column = 0; column < kBlockColumns / 2; ++column) {
        const uint8_t code = tile.codes[column / 4][row][column % 4];
        weights[row][column] = int16_t{kDoubledFp4[code & 15]};
        weights[row][column + 16] = int16_t{kDoubledFp4[code >> 4]};
      }
    }
  }

  explicit PlainTile(const Int8Tile& tile) {
    for (size_t row = 0; row < kTileRows; ++row) {
      scales[row] = half_to_float(tile.scales[row]);
      for (size_t column = 0; column < kBlockColumns; ++column) {
        weights[row][column] = int16_t{tile.codes[column / 2][row][column % 2]};
      }
    }
  }
};

template <class Block>
void add_product(const PlainTile& tile, const Block& block, float* sums) {
  int16_t values[kBlockColumns];
  for (size_t column = 0; column < kBlockColumns; ++column) values[column] = int16_t{block.values[column]};
  for (size_t row = 0; row < kTileRows; ++row) {
    int32_t total = 0;
#pragma GCC unroll 1  // GCC finds the dot-product instruction only in a loop that it has not unrolled
    for (size_t column = 0; column < kBlockColumns; ++column) total += tile.weights[row][column] * values[column];
    sums[row] += static_cast<float>(total) * (tile.scales[row] * block.scale);
  }
}

template <class Tile, class Block>
void multiply(const StripProduct& product) {
  const auto* tiles = reinterpret_cast<const Tile*>(product.strip);
  for (size_t b = 0; b < product.blocks; ++b) {
    for (size_t panel = 0; panel < kStripPanels; ++panel) {
      const PlainTile tile(tiles[panel * product.blocks + b]);
      for (size_t token = 0; token < product.tokens; ++token) {
        add_product(tile, reinterpret_cast<const Block*>(product.inputs[token])[b],
                    product.sums[token] + panel * kTileRows);
      }
    }
  }
}

}  // namespace

constinit const Kernels kPortableKernels =
    make_kernels<Portable>("portable", multiply<Mxfp4Tile, Block8>, multiply<Int8Tile, Block16>);

}  // namespace tetrad::cpu
