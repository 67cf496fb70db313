// Kernels for any processor, on 128-bit vectors. They keep to float products and to shifts, which every vector unit
// has.

#include "backend/cpu/generic/make_kernels.h"
#include "base/numbers.h"

namespace tetrad::cpu {
namespace {

using Floats = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));
using Words = uint32_t __attribute__((vector_size(16)));
using Bytes = int8_t __attribute__((vector_size(16)));

struct Portable {
  using Floats = cpu::Floats;
  using Ints = cpu::Ints;

  static Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
  static bool any(Ints mask) { return (mask[0] | mask[1] | mask[2] | mask[3]) != 0; }
  static Floats from_halves(const uint16_t* in) {
    const Words bits = {in[0], in[1], in[2], in[3]};
    const Words shifted = (bits & 0x7fff) << 13;  // see half_to_float
    const auto scaled = reinterpret_cast<Words>(reinterpret_cast<Floats>(shifted) * 0x1p112F);
    const auto not_finite = reinterpret_cast<Words>(reinterpret_cast<Ints>(shifted) >= (0x7c00 << 13)) & 0x7f800000;
    return reinterpret_cast<Floats>(scaled | not_finite | (bits & 0x8000) << 16);
  }
  static void to_halves(Floats values, uint16_t* out) {
    for (size_t lane = 0; lane < 4; ++lane) out[lane] = float_to_half(values[lane]);
  }
};

Words load_words(const void* from) {
  Words words;
  std::memcpy(&words, from, sizeof words);
  return words;
}

// Byte `index` of each word, as a signed number.
Floats byte_of(Words words, unsigned index) {
  return __builtin_convertvector(reinterpret_cast<Ints>(words << (24 - 8 * index)) >> 24, Floats);
}

// kDoubledFp4 without a table: the sizes 0 to 7 stand for 0, 1, 2, 3, 4, 6, 8 and 12.
Words doubled_fp4(Words codes) {
  const auto nibbles = reinterpret_cast<Bytes>(codes & 0x0f0f0f0f);
  const Bytes size = nibbles & 7;
  const Bytes value = size + ((size - 4) & (size > 4)) + ((size == 7) & 2);
  const Bytes negative = nibbles > 7;
  return reinterpret_cast<Words>((value ^ negative) - negative);
}

// A tile as floats, four rows to a vector.
struct PlainTile {
  Floats weights[kBlockColumns][4];
  Floats scales[4];

  void unpack(const Mxfp4Tile& tile) {
    for (size_t v = 0; v < 4; ++v) {
      const uint8_t* exponents = tile.exponents + 4 * v;
      scales[v] = reinterpret_cast<Floats>(Words{exponents[0], exponents[1], exponents[2], exponents[3]} << 23);
      for (size_t quad = 0; quad < 4; ++quad) {
        const Words codes = load_words(tile.codes[quad][4 * v]);
        const Words low = doubled_fp4(codes);
        const Words high = doubled_fp4(codes >> 4);
        for (unsigned i = 0; i < 4; ++i) {
          weights[4 * quad + i][v] = byte_of(low, i);
          weights[16 + 4 * quad + i][v] = byte_of(high, i);
        }
      }
    }
  }

  void unpack(const Int8Tile& tile) {
    using Pairs = uint16_t __attribute__((vector_size(16)));
    for (size_t v = 0; v < 4; ++v) scales[v] = Portable::from_halves(tile.scales + 4 * v);
    for (size_t pair = 0; pair < kBlockColumns / 2; ++pair) {
      for (size_t v = 0; v < 4; v += 2) {
        const auto p = reinterpret_cast<Pairs>(load_words(tile.codes[pair][4 * v]));
        const auto upper = reinterpret_cast<Words>(Pairs{p[0], p[0], p[1], p[1], p[2], p[2], p[3], p[3]});
        const auto lower = reinterpret_cast<Words>(Pairs{p[4], p[4], p[5], p[5], p[6], p[6], p[7], p[7]});
        for (unsigned i = 0; i < 2; ++i) {
          weights[2 * pair + i][v] = byte_of(upper, 2 + i);
          weights[2 * pair + i][v + 1] = byte_of(lower, 2 + i);
        }
      }
    }
  }
};

template <class Block>
void add_products(const PlainTile (&tiles)[kStripPanels], const Block& block, float* sums) {
  using V = VectorMath<Portable>;
  float values[kBlockColumns];
  for (size_t column = 0; column < kBlockColumns; ++column) values[column] = block.values[column];
  // Two panels at a time are eight sums, which hides the latency of an addition.
  for (size_t panel = 0; panel < kStripPanels; panel += 2) {
    Floats totals[8] = {};
#pragma GCC unroll 2
    for (size_t column = 0; column < kBlockColumns; ++column) {
      for (size_t v = 0; v < 8; ++v) totals[v] += tiles[panel + v / 4].weights[column][v % 4] * values[column];
    }
    for (size_t v = 0; v < 8; ++v) {
      float* sum = sums + panel * kTileRows + 4 * v;
      V::store(sum, V::load(sum) + totals[v] * (tiles[panel + v / 4].scales[v % 4] * block.scale));
    }
  }
}

template <class Tile, class Block>
void multiply(const StripProduct& product) {
  const auto* packed = reinterpret_cast<const Tile*>(product.strip);
  PlainTile tiles[kStripPanels];
  for (size_t b = 0; b < product.blocks; ++b) {
    for (size_t panel = 0; panel < kStripPanels; ++panel) tiles[panel].unpack(packed[panel * product.blocks + b]);
    for (size_t token = 0; token < product.tokens; ++token) {
      add_products(tiles, reinterpret_cast<const Block*>(product.inputs[token])[b], product.sums[token]);
    }
  }
}

}  // namespace

constinit const Kernels kPortableKernels =
    make_kernels<Portable>("portable", multiply<Mxfp4Tile, Block8>, multiply<Int8Tile, Block16>);

}  // namespace tetrad::cpu
