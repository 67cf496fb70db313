// Kernels for AVX2 with FMA and F16C.

#include <immintrin.h>

#include "backend/cpu/generic/make_kernels.h"

namespace tetrad::cpu {
namespace {

struct Avx2 {
  using Floats = float __attribute__((vector_size(32)));
  using Ints = int32_t __attribute__((vector_size(32)));

  static Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
  static bool any(Ints mask) { return _mm256_movemask_ps(reinterpret_cast<__m256>(mask)) != 0; }
  static Floats from_halves(const uint16_t* in) {
    return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(in)));
  }
  static void to_halves(Floats values, uint16_t* out) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out), _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }
};

__m256i broadcast_word(const void* from) {
  int32_t word = 0;
  std::memcpy(&word, from, sizeof word);
  return _mm256_set1_epi32(word);
}

// A format says how to take a tile's product in steps. In each step a vector holds, for each of eight rows, the
// weights that meet one 32-bit word of activations. A tile has two such halves.

// 8 multiplies and 8 adds for 256 products, and 4 more operations to widen and scale them.
struct Mxfp4 {
  using Tile = Mxfp4Tile;
  using Block = Block8;
  static constexpr size_t kSteps = 8;

  static __m256i weights(const Tile& tile, size_t step, size_t half) {
    const __m256i offset_values = _mm256_setr_epi8(12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0,  //
                                                   12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0);
    const __m256i codes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(tile.codes[step / 2][half * 8]));
    const __m256i nibbles = step % 2 == 0 ? codes : _mm256_srli_epi16(codes, 4);
    return _mm256_shuffle_epi8(offset_values, _mm256_and_si256(nibbles, _mm256_set1_epi8(15)));
  }
  static __m256 scales(const Tile& tile, size_t half) {
    const __m128i exponents = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(tile.exponents + half * 8));
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu8_epi32(exponents), 23));
  }
  static __m256i inputs(const Block& block, size_t step) {
    return broadcast_word(block.values + step % 2 * 16 + step / 2 * 4);
  }
  static __m256i start(const Block& block) { return broadcast_word(block.start); }
  static __m256i add(__m256i total, __m256i weights, __m256i inputs) {
    return _mm256_add_epi16(total, _mm256_maddubs_epi16(weights, inputs));
  }
  static __m256i finish(__m256i total) { return _mm256_madd_epi16(total, _mm256_set1_epi16(1)); }
};

// 16 multiplies and 15 adds for 256 products, and 3 more operations to scale them.
struct Int8 {
  using Tile = Int8Tile;
  using Block = Block16;
  static constexpr size_t kSteps = 16;

  static __m256i weights(const Tile& tile, size_t step, size_t half) {
    return _mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(tile.codes[step][half * 8])));
  }
  static __m256 scales(const Tile& tile, size_t half) { return Avx2::from_halves(tile.scales + half * 8); }
  static __m256i inputs(const Block& block, size_t step) { return broadcast_word(block.values + step * 2); }
  static __m256i start(const Block&) { return _mm256_setzero_si256(); }
  static __m256i add(__m256i total, __m256i weights, __m256i inputs) {
    return _mm256_add_epi32(total, _mm256_madd_epi16(weights, inputs));
  }
  static __m256i finish(__m256i total) { return total; }
};

template <class Format>
class Product {
 public:
  static void multiply(const StripProduct& product) {
    switch (product.tokens) {
      case 1: return stream<1>(product);
      case 2: return stream<2>(product);
      case 3: return stream<3>(product);
      case 4: return stream<4>(product);
      default: return unpack_and_reuse(product);
    }
  }

 private:
  using Tile = typename Format::Tile;
  using Block = typename Format::Block;
  using Sums = float[kStripRows];

  struct Unpacked {
    __m256i weights[Format::kSteps][2];
    __m256 scales[2];
  };
  // This many unpacked tiles fill about half of the first-level cache.
  static constexpr size_t kRunBlocks = 18'000 / sizeof(Unpacked);
  static constexpr size_t kGroupTokens = 4;

  static __m256i weights(const Tile& tile, size_t step, size_t half) { return Format::weights(tile, step, half); }
  static __m256i weights(const Unpacked& tile, size_t step, size_t half) { return tile.weights[step][half]; }
  static __m256 scales(const Tile& tile, size_t half) { return Format::scales(tile, half); }
  static __m256 scales(const Unpacked& tile, size_t half) { return tile.scales[half]; }

  template <size_t Tokens, class AnyTile>
  [[gnu::always_inline]] static void add_tile(const AnyTile& tile, const Block* const* rows, size_t b, Sums* sums,
                                              size_t first_row) {
    __m256i totals[Tokens][2];
#pragma GCC unroll 8
    for (size_t token = 0; token < Tokens; ++token) totals[token][0] = totals[token][1] = Format::start(rows[token][b]);
#pragma GCC unroll 16
    for (size_t step = 0; step < Format::kSteps; ++step) {
      const __m256i upper = weights(tile, step, 0);
      const __m256i lower = weights(tile, step, 1);
#pragma GCC unroll 8
      for (size_t token = 0; token < Tokens; ++token) {
        const __m256i inputs = Format::inputs(rows[token][b], step);
        totals[token][0] = Format::add(totals[token][0], upper, inputs);
        totals[token][1] = Format::add(totals[token][1], lower, inputs);
        // Left alone, the compiler turns the chains of adds into trees, and spills them.
        asm volatile("" : "+x"(totals[token][0]), "+x"(totals[token][1]));
      }
    }
#pragma GCC unroll 2
    for (size_t half = 0; half < 2; ++half) {
      const __m256 row_scales = scales(tile, half);
#pragma GCC unroll 8
      for (size_t token = 0; token < Tokens; ++token) {
        float* sum = sums[token] + first_row + half * 8;
        const __m256 scale = _mm256_mul_ps(row_scales, _mm256_set1_ps(rows[token][b].scale));
        const __m256 total = _mm256_cvtepi32_ps(Format::finish(totals[token][half]));
        _mm256_storeu_ps(sum, _mm256_fmadd_ps(total, scale, _mm256_loadu_ps(sum)));
      }
    }
  }

  // With few tokens, memory is the limit. A core reads faster from several streams than from one, so take the panels
  // side by side.
  template <size_t Tokens>
  static void stream(const StripProduct& product) {
    const auto* tiles = reinterpret_cast<const Tile*>(product.strip);
    const size_t blocks = product.blocks;
    Sums* sums = product.sums;
    const Block* rows[Tokens];
    for (size_t token = 0; token < Tokens; ++token) rows[token] = reinterpret_cast<const Block*>(product.inputs[token]);
    for (size_t b = 0; b < blocks; ++b) {
#pragma GCC unroll 1
      for (size_t panel = 0; panel < kStripPanels; ++panel) {
        add_tile<Tokens>(tiles[panel * blocks + b], rows, b, sums, panel * kTileRows);
      }
    }
  }

  // With many, arithmetic is. Unpack a run of a panel's tiles once, and pass all the tokens over it.
  static void unpack_and_reuse(const StripProduct& product) {
    const auto* tiles = reinterpret_cast<const Tile*>(product.strip);
    const size_t blocks = product.blocks;
    Unpacked run[kRunBlocks];
    for (size_t first = 0; first < blocks; first += kRunBlocks) {
      const size_t count = blocks - first < kRunBlocks ? blocks - first : kRunBlocks;
      for (size_t panel = 0; panel < kStripPanels; ++panel) {
        for (size_t b = 0; b < count; ++b) unpack(tiles[panel * blocks + first + b], run[b]);
        // What comes next: this run of the next panel, the next run of the first panel, or the next strip.
        const size_t next = panel + 1 < kStripPanels ? (panel + 1) * blocks + first
                            : first + count < blocks ? first + count
                                                     : kStripPanels * blocks;
        Pass pass{run, first, count, panel * kTileRows, reinterpret_cast<const char*>(tiles + next)};
        pass_tokens<kGroupTokens>(product, 0, pass);
      }
    }
  }

  static void unpack(const Tile& tile, Unpacked& out) {
#pragma GCC unroll 2
    for (size_t half = 0; half < 2; ++half) {
#pragma GCC unroll 16
      for (size_t step = 0; step < Format::kSteps; ++step) out.weights[step][half] = Format::weights(tile, step, half);
      out.scales[half] = Format::scales(tile, half);
    }
  }

  struct Pass {
    const Unpacked* run;
    size_t first_block;
    size_t count;
    size_t first_row;
    const char* upcoming;
  };

  template <size_t Tokens>
  [[gnu::noinline]] static void pass_tokens(const StripProduct& product, size_t token, const Pass& pass) {
    const Unpacked* run = pass.run;
    const size_t count = pass.count;
    // Each tile's product fetches a line or two of the upcoming run, until all of that is on its way.
    const size_t groups = (product.tokens + kGroupTokens - 1) / kGroupTokens;
    const size_t fetch_step = (sizeof(Tile) + groups - 1) / groups;
    for (; token + Tokens <= product.tokens; token += Tokens) {
      const Block* rows[Tokens];
#pragma GCC unroll 8
      for (size_t i = 0; i < Tokens; ++i)
        rows[i] = reinterpret_cast<const Block*>(product.inputs[token + i]) + pass.first_block;
      auto* sums = reinterpret_cast<Sums*>(product.sums[token] + pass.first_row);
      const char* upcoming = pass.upcoming + token / kGroupTokens * count * fetch_step;
      for (size_t b = 0; b < count; ++b, upcoming += fetch_step) {
        _mm_prefetch(upcoming, _MM_HINT_T1);
        add_tile<Tokens>(run[b], rows, b, sums, 0);
      }
    }
    if constexpr (Tokens > 1) {
      if (token < product.tokens) pass_tokens<Tokens - 1>(product, token, pass);
    }
  }
};

}  // namespace

constinit const Kernels kAvx2Kernels = make_kernels<Avx2>("avx2", Product<Mxfp4>::multiply, Product<Int8>::multiply);

}  // namespace tetrad::cpu
