#pragma once

#include "backend/cpu/formats.h"
#include "backend/cpu/generic/vector_math.h"

// How each kind of tile is read. `quad<Offset>` gives four weights, plus the offset, in each lane: those of the rows
// from `row` on, in the columns from 4q on.
namespace tetrad::cpu {

struct ByteTable {
  uint8_t values[16];
};

template <int Offset>
constexpr ByteTable kFp4Table = [] {
  ByteTable table{};
  for (size_t code = 0; code < 16; ++code) table.values[code] = static_cast<uint8_t>(kDoubledFp4[code] + Offset);
  return table;
}();

template <class Isa>
struct Mxfp4Codes {
  using V = VectorMath<Isa>;
  using Tile = Mxfp4Tile;
  static constexpr bool kHasLowTile = false;

  template <int Offset>
  static auto quad(const Tile& tile, const LowTile*, size_t q, size_t row) {
    const auto codes = V::template load<typename V::Words>(tile.codes[q % 4][row]);
    return V::look_up(kFp4Table<Offset>.values, (q < 4 ? codes : codes >> 4) & 0x0f0f0f0f);
  }
  // A power of two multiplies by adding to an exponent, which leaves the multipliers free.
  static auto scales(const Tile& tile, size_t row) {
    return V::from_bits((V::from_bytes(tile.exponents + row) - 127) << 23);
  }
  static auto times(auto scales, auto input_scale) { return V::from_bits(V::bits(scales) + V::bits(input_scale)); }
};

template <class Isa>
struct Int8Codes {
  using V = VectorMath<Isa>;
  using Words = typename V::Words;
  using Tile = Int8Tile;
  static constexpr bool kHasLowTile = false;

  template <int Offset>
  static Words quad(const Tile& tile, const LowTile*, size_t q, size_t row) {
    return with_offset<Offset>(V::template load<Words>(tile.codes[q][row]));
  }
  static auto scales(const auto& tile, size_t row) { return V::from_halves(tile.scales + row); }
  static auto times(auto scales, auto input_scale) { return scales * input_scale; }

  template <int Offset>
  static Words with_offset(Words stored) {
    static_assert(Offset == 0 || Offset == 128);
    return Offset == 0 ? stored ^ 0x80808080 : stored;
  }
};

template <class Isa, bool Exact>
struct HeadCodes : Int8Codes<Isa> {
  using V = VectorMath<Isa>;
  using Words = typename V::Words;
  using Tile = HighTile;
  static constexpr bool kHasLowTile = Exact;

  template <int Offset>
  static Words quad(const Tile& tile, const LowTile* low_tile, size_t q, size_t row) {
    const Words high = V::template load<Words>(tile.codes[q % 4][row]);
    Words low = 0x08070708 + Words{};  // 7.5 on average
    if constexpr (Exact) low = V::template load<Words>(low_tile->codes[q % 4][row]) >> (q < 4 ? 0 : 4);
    return Int8Codes<Isa>::template with_offset<Offset>(((q < 4 ? high << 4 : high) & 0xf0f0f0f0) | (low & 0x0f0f0f0f));
  }
};

}  // namespace tetrad::cpu
