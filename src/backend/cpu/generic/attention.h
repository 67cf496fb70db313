#pragma once

#include "backend/cpu/generic/vector_math.h"
#include "backend/cpu/kernels.h"

namespace tetrad::cpu {

// Attention with an online softmax, one page of keys at a time. A row is one query head of one token. Pages lie at
// fixed positions, and a key that a row may not see adds exactly nothing, so a row's result is the same in any tile.
template <class Isa>
class Attention {
 public:
  static void attend(const AttentionTile& tile) { Attention(tile).run(); }

 private:
  using V = VectorMath<Isa>;
  using Floats = typename V::Floats;
  static constexpr size_t kLanes = V::kLanes;
  static constexpr size_t kPageVectors = kPageTokens / kLanes;
  // Six rows by two vectors are twelve sums, which leaves four of sixteen registers for the operands.
  static constexpr size_t kBlockRows = 6;
  static constexpr size_t kBlockWidth = 2 * kLanes;
  static_assert(kHeadPadding % kBlockWidth == 0 && kPageTokens % kBlockWidth == 0);

  explicit Attention(const AttentionTile& tile)
      : tile_(tile),
        rows_(tile.tokens * tile.group),
        padded_((tile.head_dim + kHeadPadding - 1) / kHeadPadding * kHeadPadding),
        keys_(tile.scratch),
        values_(keys_ + kPageTokens * padded_),
        queries_(values_ + kPageTokens * padded_),
        results_(queries_ + rows_ * padded_),
        weights_(results_ + rows_ * padded_),
        sums_(weights_ + rows_ * kPageTokens),
        highest_(sums_ + rows_ * kPageTokens) {}

  size_t first_key(size_t position) const {
    return tile_.window == 0 || position < tile_.window ? 0 : position + 1 - tile_.window;
  }

  void run() {
    start_rows();
    const size_t last = tile_.first_position + tile_.tokens - 1;
    for (size_t start = first_key(tile_.first_position) / kPageTokens * kPageTokens; start <= last;
         start += kPageTokens) {
      // The tokens that see any of this page.
      const size_t begin = start > tile_.first_position ? start - tile_.first_position : 0;
      size_t end = tile_.tokens;
      while (first_key(tile_.first_position + end - 1) >= start + kPageTokens) --end;
      // Values past the last token may be another sequence's, and need not even be finite.
      const size_t filled = last - start < kPageTokens ? last - start + 1 : kPageTokens;
      widen_page(start / kPageTokens, filled);

      const size_t row = begin * tile_.group;
      const size_t rows = (end - begin) * tile_.group;
      multiply<false>(queries_ + row * padded_, padded_, keys_, tile_.head_dim, kPageTokens, rows,
                      weights_ + row * kPageTokens);
      for (size_t token = begin; token < end; ++token) weigh_token(token, start);
      multiply<true>(weights_ + row * kPageTokens, kPageTokens, values_, filled, padded_, rows,
                     results_ + row * padded_);
    }
    finish_rows();
  }

  void start_rows() {
    const float scale = 1 / __builtin_sqrtf(static_cast<float>(tile_.head_dim));
    std::memset(results_, 0, rows_ * padded_ * sizeof(float));
    std::memset(sums_, 0, rows_ * kLanes * sizeof(float));
    for (size_t token = 0, row = 0; token < tile_.tokens; ++token) {
      for (size_t head = 0; head < tile_.group; ++head, ++row) {
        const float* query = tile_.queries + token * tile_.query_stride + head * tile_.head_dim;
        for (size_t i = 0; i < tile_.head_dim; ++i) queries_[row * padded_ + i] = query[i] * scale;
        highest_[row] = tile_.sinks != nullptr ? tile_.sinks[head] : -1e30F;
        sums_[row * kLanes] = tile_.sinks != nullptr ? 1 : 0;
      }
    }
  }

  void finish_rows() {
    for (size_t token = 0, row = 0; token < tile_.tokens; ++token) {
      for (size_t head = 0; head < tile_.group; ++head, ++row) {
        float* out = tile_.out + token * tile_.out_stride + head * tile_.head_dim;
        const float inverse = 1 / V::sum(V::load(sums_ + row * kLanes));
        for (size_t i = 0; i < tile_.head_dim; ++i) out[i] = results_[row * padded_ + i] * inverse;
      }
    }
  }

  // Keys and values are adjacent in the page and in the scratch alike.
  void widen_page(size_t index, size_t filled) {
    const auto* halves = reinterpret_cast<const uint16_t*>(tile_.kv + tile_.pages[index] * tile_.page_bytes);
    float* floats = keys_;
    const size_t count = (kPageTokens + filled) * padded_;
    for (size_t i = 0; i < count; i += kLanes) V::store(floats + i, V::from_halves(halves + i));
  }

  // Turns a token's scores for the page at `start` into softmax weights.
  void weigh_token(size_t token, size_t start) {
    const size_t position = tile_.first_position + token;
    const size_t first = first_key(position);
    const size_t hidden_before = first > start ? first - start : 0;
    for (size_t row = token * tile_.group; row < (token + 1) * tile_.group; ++row) {
      float* scores = weights_ + row * kPageTokens;
      for (size_t key = 0; key < hidden_before; ++key) scores[key] = -__builtin_inff();
      for (size_t key = position - start + 1; key < kPageTokens; ++key) scores[key] = -__builtin_inff();
      weigh_row(row, scores);
    }
  }

  void weigh_row(size_t row, float* scores) {
    Floats most = V::load(scores);
    for (size_t v = 1; v < kPageVectors; ++v) most = V::at_least(most, V::load(scores + v * kLanes));
    Floats highest = V::splat(highest_[row]);
    Floats sum = V::load(sums_ + row * kLanes);
    if (V::any(most > highest)) {
      const Floats before = highest;
      highest = V::splat(highest_[row] = V::largest(most));
      const Floats shrink = V::exp(before - highest);
      sum *= shrink;
      float* result = results_ + row * padded_;
      for (size_t i = 0, size = padded_; i < size; i += kLanes) V::store(result + i, V::load(result + i) * shrink);
    }
    for (size_t v = 0; v < kPageVectors; ++v) {
      const Floats weight = V::exp(V::load(scores + v * kLanes) - highest);
      V::store(scores + v * kLanes, weight);
      sum += weight;
    }
    V::store(sums_ + row * kLanes, sum);
  }

  // c[rows][width] (+)= a[rows][depth] * b[depth][width], where the rows of `a` are `stride` apart.
  template <bool Add, size_t Rows = kBlockRows>
  static void multiply(const float* a, size_t stride, const float* b, size_t depth, size_t width, size_t rows,
                       float* c) {
    // Eight rows are faster as two fours than as a six and a two.
    for (; rows >= Rows && (Rows <= 4 || rows != 8); rows -= Rows, a += Rows * stride, c += Rows * width) {
      for (size_t at = 0; at < width; at += kBlockWidth)
        multiply_block<Add, Rows>(a, stride, b + at, depth, width, c + at);
    }
    if constexpr (Rows > 1) {
      if (rows > 0) multiply<Add, Rows - 1>(a, stride, b, depth, width, rows, c);
    }
  }

  template <bool Add, size_t Rows>
  static void multiply_block(const float* a, size_t stride, const float* b, size_t depth, size_t width, float* c) {
    Floats left[Rows];
    Floats right[Rows];
#pragma GCC unroll 6
    for (size_t row = 0; row < Rows; ++row) {
      left[row] = Add ? V::load(c + row * width) : Floats{};
      right[row] = Add ? V::load(c + row * width + kLanes) : Floats{};
    }
    for (size_t k = 0; k < depth; ++k, b += width) {
      const Floats b_left = V::load(b);
      const Floats b_right = V::load(b + kLanes);
#pragma GCC unroll 6
      for (size_t row = 0; row < Rows; ++row) {
        const Floats factor = V::splat(a[row * stride + k]);
        left[row] = V::multiply_add(factor, b_left, left[row]);
        right[row] = V::multiply_add(factor, b_right, right[row]);
      }
    }
#pragma GCC unroll 6
    for (size_t row = 0; row < Rows; ++row) {
      V::store(c + row * width, left[row]);
      V::store(c + row * width + kLanes, right[row]);
    }
  }

  const AttentionTile& tile_;
  size_t rows_;
  size_t padded_;
  float* keys_;     // [padded][kPageTokens]
  float* values_;   // [kPageTokens][padded]
  float* queries_;  // [rows][padded]
  float* results_;  // [rows][padded], not yet divided by the sums
  float* weights_;  // [rows][kPageTokens]
  float* sums_;     // [rows][kLanes]
  float* highest_;  // [rows]
};

}  // namespace tetrad::cpu
