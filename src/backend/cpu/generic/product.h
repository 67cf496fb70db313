#pragma once

#include "backend/cpu/generic/vector_math.h"
#include "backend/cpu/kernels.h"

namespace tetrad::cpu {

// A strip's product with any number of tokens. `Codes` is from codes.h, and `Dot` as in dots.h.
template <class Codes, class Dot>
class Product {
 public:
  static void multiply(const StripProduct& product) {
    const size_t tokens = product.tokens;
    if (tokens <= Dot::kMostTokens) return stream_rest<Dot::kMostTokens>(product, 0, 1);
    if (tokens > V::stream_tokens() || kStripPanels * product.blocks * sizeof(Tile) > kCachedStripBytes)
      return unpack_and_reuse(product);
    const size_t whole_groups = (tokens - Dot::kMostTokens + kGroupTokens - 1) / kGroupTokens;
    for (size_t group = 0; group < whole_groups; ++group) stream<kGroupTokens>(product, group, whole_groups + 1);
    stream_rest<Dot::kMostTokens>(product, whole_groups, whole_groups + 1);
  }

 private:
  using V = typename Dot::V;
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  using Tile = typename Codes::Tile;
  using Block = typename Dot::Block;
  using Sums = float[kStripRows];
  static constexpr size_t kWidth = Dot::kWidth;
  static constexpr size_t kGroupTokens = Dot::kGroupTokens;
  static constexpr size_t kBandPanels = kWidth * V::kLanes / kTileRows;
  static constexpr size_t kSteps = kTileQuads * Dot::kParts;
  static constexpr size_t kLineBytes = 64;
  // Two strips of this size, and their inputs, stay in the second-level cache.
  static constexpr size_t kCachedStripBytes = 200'000;

  // One block of a band, as it is stored.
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

    // The line at `at` in each tile that lies `ahead` tiles further on.
    template <int Locality>
    void prefetch(size_t ahead, size_t at) const {
#pragma GCC unroll 4
      for (size_t panel = 0; panel < kBandPanels; ++panel) {
        __builtin_prefetch(reinterpret_cast<const char*>(tiles + panel * blocks + ahead) + at, 0, Locality);
        if (Codes::kHasLowTile && at < sizeof(LowTile))
          __builtin_prefetch(reinterpret_cast<const char*>(low_tiles + panel * blocks + ahead) + at, 0, Locality);
      }
    }
  };

  struct Unpacked {
    Words all_weights[kSteps][kWidth];
    Floats all_scales[kWidth];

    Words weights(size_t step, size_t v) const { return all_weights[step][v]; }
    Floats scales(size_t v) const { return all_scales[v]; }
  };

  // A panel is followed by the same panel of the next strip, which is usually this thread's next task.
  static size_t tiles_ahead(size_t b, size_t distance, size_t blocks) {
    return b + distance < blocks ? distance : distance + (kStripPanels - 1) * blocks;
  }

  template <size_t Tokens, class Band>
  [[gnu::always_inline]] static void take_steps(const Band& band, const Block* const* rows, size_t b,
                                                Words (&totals)[Tokens][kWidth]) {
#pragma GCC unroll 8
    for (size_t token = 0; token < Tokens; ++token) {
#pragma GCC unroll 4
      for (size_t v = 0; v < kWidth; ++v) totals[token][v] = V::splat_word(&rows[token][b].start);
    }
#pragma GCC unroll 32
    for (size_t i = 0; i < kSteps; ++i) {
      // Quads q and q + 4 share their bytes, so they go one after the other.
      const size_t quad = i / Dot::kParts;
      const size_t step = (quad / 2 + quad % 2 * 4) * Dot::kParts + i % Dot::kParts;
      Words weights[kWidth];
#pragma GCC unroll 4
      for (size_t v = 0; v < kWidth; ++v) weights[v] = band.weights(step, v);
#pragma GCC unroll 8
      for (size_t token = 0; token < Tokens; ++token) {
        const Words inputs = V::splat_word(reinterpret_cast<const char*>(rows[token][b].values) + 4 * step);
#pragma GCC unroll 4
        for (size_t v = 0; v < kWidth; ++v) totals[token][v] = Dot::add(totals[token][v], weights[v], inputs);
      }
    }
  }

  template <size_t Tokens, class Band>
  [[gnu::always_inline]] static void add_block(const Band& band, const Block* const* rows, size_t b, Sums* sums) {
    Words totals[Tokens][kWidth];
    // A dot may have a faster way to the same totals.
    if constexpr (requires { Dot::take_steps(band, rows, b, totals); }) {
      Dot::take_steps(band, rows, b, totals);
    } else {
      take_steps(band, rows, b, totals);
    }
    Floats row_scales[kWidth];
#pragma GCC unroll 4
    for (size_t v = 0; v < kWidth; ++v) row_scales[v] = band.scales(v);
#pragma GCC unroll 8
    for (size_t token = 0; token < Tokens; ++token) {
      const Floats token_scale = V::splat(rows[token][b].scale);
#pragma GCC unroll 4
      for (size_t v = 0; v < kWidth; ++v) {
        float* sum = sums[token] + v * V::kLanes;
        V::store(sum, V::multiply_add(Dot::finish(totals[token][v]), row_scales[v] * token_scale, V::load(sum)));
      }
    }
  }

  template <size_t Tokens>
  static void stream_rest(const StripProduct& product, size_t group, size_t groups) {
    if (product.tokens - group * kGroupTokens == Tokens) return stream<Tokens>(product, group, groups);
    if constexpr (Tokens > 1) stream_rest<Tokens - 1>(product, group, groups);
  }

  // With few tokens, memory is the limit. Most cores read faster from several streams than from one, so take the
  // panels side by side. A single group fetches a little way ahead, and several take turns to fetch the next strip.
  template <size_t Tokens>
  [[gnu::noinline]] static void stream(const StripProduct product, size_t group, size_t groups) {
    constexpr size_t kAheadTiles = 2048 / sizeof(Tile);
    const Block* rows[Tokens];
    for (size_t i = 0; i < Tokens; ++i)
      rows[i] = reinterpret_cast<const Block*>(product.inputs[group * kGroupTokens + i]);
    for (size_t b = 0; b < product.blocks; ++b) {
#pragma GCC unroll 1
      for (size_t panel = 0; panel < kStripPanels; panel += kBandPanels) {
        const Packed band(product, panel, b);
        if (groups == 1) {
#pragma GCC unroll 16
          for (size_t at = 0; at < sizeof(Tile); at += kLineBytes)
            band.template prefetch<3>(tiles_ahead(b, kAheadTiles, product.blocks), at);
        } else {
          for (size_t at = group * kLineBytes; at < sizeof(Tile); at += groups * kLineBytes)
            band.template prefetch<2>(kStripPanels * product.blocks, at);
        }
        add_block<Tokens>(band, rows, b,
                          reinterpret_cast<Sums*>(product.sums[group * kGroupTokens] + panel * kTileRows));
      }
    }
  }

  // This many unpacked blocks fill about half of the first-level cache.
  static constexpr size_t kRunBlocks = 19'000 / sizeof(Unpacked);

  struct Run {
    const Unpacked* blocks;
    size_t panel;
    size_t first;
    size_t count;
  };

  // With many, arithmetic is. Unpack a run of a band's blocks once, and pass all the tokens over it.
  static void unpack_and_reuse(const StripProduct& product) {
    Unpacked unpacked[kRunBlocks];
    for (size_t first = 0; first < product.blocks; first += kRunBlocks) {
      const size_t count = product.blocks - first < kRunBlocks ? product.blocks - first : kRunBlocks;
      for (size_t panel = 0; panel < kStripPanels; panel += kBandPanels) {
        for (size_t b = 0; b < count; ++b) unpack({product, panel, first + b}, unpacked[b]);
        pass_tokens<kGroupTokens>(product, 0, {unpacked, panel, first, count});
      }
    }
  }

  static void unpack(const Packed& band, Unpacked& out) {
#pragma GCC unroll 4
    for (size_t v = 0; v < kWidth; ++v) {
#pragma GCC unroll 32
      for (size_t step = 0; step < kSteps; ++step) out.all_weights[step][v] = band.weights(step, v);
      out.all_scales[v] = band.scales(v);
    }
  }

  template <size_t Tokens>
  [[gnu::noinline]] static void pass_tokens(const StripProduct product, size_t token, const Run run) {
    // The groups of tokens take turns to fetch the lines of the next run.
    const size_t fetch_step = (product.tokens + kGroupTokens - 1) / kGroupTokens * kLineBytes;
    for (; token + Tokens <= product.tokens; token += Tokens) {
      const Block* rows[Tokens];
#pragma GCC unroll 8
      for (size_t i = 0; i < Tokens; ++i)
        rows[i] = reinterpret_cast<const Block*>(product.inputs[token + i]) + run.first;
      auto* sums = reinterpret_cast<Sums*>(product.sums[token] + run.panel * kTileRows);
      for (size_t b = 0; b < run.count; ++b) {
        for (size_t at = token / kGroupTokens * kLineBytes; at < sizeof(Tile); at += fetch_step) {
          Packed(product, run.panel, run.first + b)
              .template prefetch<2>(tiles_ahead(run.first + b, kRunBlocks, product.blocks), at);
        }
        add_block<Tokens>(run.blocks[b], rows, b, sums);
      }
    }
    if constexpr (Tokens > 1) {
      if (token < product.tokens) pass_tokens<Tokens - 1>(product, token, run);
    }
  }
};

}  // namespace tetrad::cpu
