#pragma once

#include "backend/cpu/generic/vector_math.h"
#include "backend/cpu/kernels.h"

namespace tetrad::cpu {

// `Width` vectors of rows that go side by side, and their product with one block of a few tokens. `Codes` is from
// codes.h, and `Dot` as in dots.h.
template <class Codes, class Dot, size_t Width>
struct Band {
  using V = typename Dot::V;
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  using Tile = typename Codes::Tile;
  using Block = typename Dot::Block;
  static constexpr size_t kPanels = Width * V::kLanes / kTileRows;
  static constexpr size_t kSteps = kTileQuads * Dot::kParts;

  // One block, as it is stored.
  struct Packed {
    const Tile* tiles;
    const LowTile* low_tiles;
    size_t blocks;

    Packed(const StripProduct& product, size_t panel, size_t b)
        : tiles(reinterpret_cast<const Tile*>(product.strip) + panel * product.blocks + b),
          low_tiles(Codes::kHasLowTile
                        ? reinterpret_cast<const LowTile*>(product.low_strip) + panel * product.blocks + b
                        : nullptr),
          blocks(product.blocks) {}

    Words weights(size_t step, size_t v) const {
      const size_t tile = v * V::kLanes / kTileRows * blocks;
      return Dot::part(Codes::template quad<Dot::kOffset>(tiles[tile], Codes::kHasLowTile ? low_tiles + tile : nullptr,
                                                          step / Dot::kParts, v * V::kLanes % kTileRows),
                       step % Dot::kParts);
    }
    Floats scales(size_t v) const {
      return Codes::scales(tiles[v * V::kLanes / kTileRows * blocks], v * V::kLanes % kTileRows);
    }

    // Every `step`th line, from `first` on, of the tiles that lie `ahead` tiles further on.
    template <int Locality>
    [[gnu::always_inline]] void prefetch(size_t ahead, size_t first, size_t step) const {
      for (size_t at = first * 64; at < sizeof(Tile); at += step * 64) {
#pragma GCC unroll 4
        for (size_t panel = 0; panel < kPanels; ++panel) {
          __builtin_prefetch(reinterpret_cast<const char*>(tiles + panel * blocks + ahead) + at, 0, Locality);
          if (Codes::kHasLowTile && at < sizeof(LowTile))
            __builtin_prefetch(reinterpret_cast<const char*>(low_tiles + panel * blocks + ahead) + at, 0, Locality);
        }
      }
    }
  };

  struct Unpacked {
    Words all_weights[kSteps][Width];
    Floats all_scales[Width];

    Words weights(size_t step, size_t v) const { return all_weights[step][v]; }
    Floats scales(size_t v) const { return all_scales[v]; }

    void unpack(const Packed& packed) {
#pragma GCC unroll 4
      for (size_t v = 0; v < Width; ++v) {
#pragma GCC unroll 32
        for (size_t step = 0; step < kSteps; ++step) all_weights[step][v] = packed.weights(step, v);
        all_scales[v] = packed.scales(v);
      }
    }
  };

  // The float sums of some tokens. They are held in registers from one block to the next if there are enough.
  template <size_t Tokens>
  class Sums {
   public:
    static constexpr bool kHeld = 2 * Tokens * Width + Width + 4 <= V::kRegisters;

    [[gnu::always_inline]] Sums(const StripProduct& product, size_t first_token, size_t panel)
        : memory_(product.sums[first_token] + panel * kTileRows) {
#pragma GCC unroll 8
      for (size_t token = 0; token < Tokens; ++token) {
        rows_[token] = reinterpret_cast<const Block*>(product.inputs[first_token + token]);
#pragma GCC unroll 4
        for (size_t v = 0; v < Width; ++v) held_[token][v] = V::load(place(token, v));
      }
    }

    [[gnu::always_inline]] ~Sums() {
#pragma GCC unroll 32
      for (size_t i = 0; i < (kHeld ? Tokens * Width : 0); ++i)
        V::store(place(i / Width, i % Width), held_[i / Width][i % Width]);
    }

    template <class Weights>
    [[gnu::always_inline]] void add(const Weights& block, size_t b) {
      Words totals[Tokens][Width];
      // A dot may have a faster way to the same totals.
      if constexpr (requires { Dot::take_steps(block, rows_, b, totals); }) {
        Dot::take_steps(block, rows_, b, totals);
      } else {
        take_steps(block, b, totals);
      }
      Floats row_scales[Width];
#pragma GCC unroll 4
      for (size_t v = 0; v < Width; ++v) row_scales[v] = block.scales(v);
#pragma GCC unroll 8
      for (size_t token = 0; token < Tokens; ++token) {
        const Floats token_scale = V::splat(rows_[token][b].scale);
#pragma GCC unroll 4
        for (size_t v = 0; v < Width; ++v) {
          held_[token][v] = V::multiply_add(Dot::finish(totals[token][v]), Codes::times(row_scales[v], token_scale),
                                            kHeld ? held_[token][v] : V::load(place(token, v)));
          if constexpr (!kHeld) V::store(place(token, v), held_[token][v]);
        }
      }
    }

   private:
    float* place(size_t token, size_t v) const { return memory_ + token * kStripRows + v * V::kLanes; }

    template <class Weights>
    [[gnu::always_inline]] void take_steps(const Weights& block, size_t b, Words (&totals)[Tokens][Width]) const {
#pragma GCC unroll 8
      for (size_t token = 0; token < Tokens; ++token) {
#pragma GCC unroll 4
        for (size_t v = 0; v < Width; ++v) totals[token][v] = V::splat_word(&rows_[token][b].start);
      }
#pragma GCC unroll 32
      for (size_t i = 0; i < kSteps; ++i) {
        // Quads q and q + 4 share their bytes, so they go one after the other.
        const size_t quad = i / Dot::kParts;
        const size_t step = (quad / 2 + quad % 2 * 4) * Dot::kParts + i % Dot::kParts;
        Words weights[Width];
#pragma GCC unroll 4
        for (size_t v = 0; v < Width; ++v) weights[v] = block.weights(step, v);
#pragma GCC unroll 8
        for (size_t token = 0; token < Tokens; ++token) {
          const Words inputs = V::splat_word(reinterpret_cast<const char*>(rows_[token][b].values) + 4 * step);
#pragma GCC unroll 4
          for (size_t v = 0; v < Width; ++v) totals[token][v] = Dot::add(totals[token][v], weights[v], inputs);
        }
      }
    }

    float* memory_;
    const Block* rows_[Tokens];
    Floats held_[Tokens][Width];
  };
};

}  // namespace tetrad::cpu
