#pragma once

#include "backend/cpu/generic/band.h"

namespace tetrad::cpu {

// A strip's product with any number of tokens, in groups that fit the registers.
template <class Codes, class Dot>
class Product {
 public:
  static void multiply(const StripProduct& product) {
    const size_t groups = (product.tokens + kGroupTokens - 1) / kGroupTokens;
    const bool stays_cached = kStripPanels * product.blocks * sizeof(Tile) <= kCachedStripBytes;
    if (groups > 1 && (product.tokens > V::stream_tokens() || !stays_cached)) return unpack_and_reuse(product, groups);
    for_groups(product, groups, [&]<size_t Tokens>(const Group& group) { stream<Tokens>(product, group); });
  }

 private:
  using V = typename Dot::V;
  using Tile = typename Codes::Tile;
  static constexpr size_t kGroupTokens = Dot::kGroupTokens;
  // Two strips of this size, and their inputs, stay in the second-level cache.
  static constexpr size_t kCachedStripBytes = 200'000;
  using Usual = Band<Codes, Dot, Dot::kWidth>;

  struct Group {
    size_t first_token;
    size_t index;
    size_t count;  // of groups
  };

  // The groups are as even as they can be, since a small one would repay its pass over the weights badly.
  template <class Work>
  static void for_groups(const StripProduct& product, size_t groups, const Work& work) {
    const size_t least = product.tokens / groups;
    for (size_t index = 0, token = 0; index < groups; ++index) {
      const size_t tokens = least + (index < product.tokens % groups ? 1 : 0);
      with_size<kGroupTokens>(tokens, {token, index, groups}, work);
      token += tokens;
    }
  }

  template <size_t Tokens, class Work>
  static void with_size(size_t tokens, const Group& group, const Work& work) {
    if (tokens == Tokens) return work.template operator()<Tokens>(group);
    if constexpr (Tokens > 1) with_size<Tokens - 1>(tokens, group, work);
  }

  // The end of a panel is followed by the start of the one that is `panels` further on, in this strip or in the next,
  // which is usually this thread's next task.
  static size_t tiles_ahead(size_t b, size_t distance, size_t panels, size_t blocks) {
    return b + distance < blocks ? distance : distance + (panels - 1) * blocks;
  }

  // With few tokens, memory is the limit. A single group fetches a little way ahead, and several take turns to fetch
  // the next strip.
  template <size_t Tokens>
  [[gnu::noinline]] static void stream(const StripProduct product, const Group group) {
    constexpr size_t kAheadTiles = 2048 / sizeof(Tile);
    using Wide = Band<Codes, Dot, V::kLanes == 16 && Tokens <= 3 ? 4 : Dot::kWidth>;
    using Sums = typename Wide::template Sums<Tokens>;
    // Most cores read faster from several streams than from one, so the panels go side by side unless that would take
    // the sums out of the registers.
    constexpr size_t kTogether = Sums::kHeld && V::kLanes == 16 ? Wide::kPanels : kStripPanels;
    const auto add = [&](Sums & sums, size_t panel, size_t b) __attribute__((always_inline)) {
      const typename Wide::Packed block(product, panel, b);
      if (group.count > 1) {
        block.template prefetch<2>(kStripPanels * product.blocks, group.index, group.count);
      } else if (product.fetches_ahead) {
        block.template prefetch<3>(tiles_ahead(b, kAheadTiles, kTogether, product.blocks), 0, 1);
      }
      sums.add(block, b);
    };
    if constexpr (kTogether == Wide::kPanels) {
      for (size_t panel = 0; panel < kStripPanels; panel += kTogether) {
        Sums sums(product, group.first_token, panel);
        for (size_t b = 0; b < product.blocks; ++b) add(sums, panel, b);
      }
    } else {
      for (size_t b = 0; b < product.blocks; ++b) {
#pragma GCC unroll 1
        for (size_t panel = 0; panel < kStripPanels; panel += Wide::kPanels) {
          Sums sums(product, group.first_token, panel);
          add(sums, panel, b);
        }
      }
    }
  }

  // This many unpacked blocks fill about half of the first-level cache.
  static constexpr size_t kRunBlocks = 19'000 / sizeof(typename Usual::Unpacked);

  struct Run {
    const typename Usual::Unpacked* blocks;
    size_t panel;
    size_t first;
    size_t count;
  };

  // With many, arithmetic is. Unpack a run of a band's blocks once, and pass all the tokens over it.
  static void unpack_and_reuse(const StripProduct& product, size_t groups) {
    typename Usual::Unpacked unpacked[kRunBlocks];
    for (size_t first = 0; first < product.blocks; first += kRunBlocks) {
      const size_t count = product.blocks - first < kRunBlocks ? product.blocks - first : kRunBlocks;
      for (size_t panel = 0; panel < kStripPanels; panel += Usual::kPanels) {
        for (size_t b = 0; b < count; ++b) unpacked[b].unpack({product, panel, first + b});
        const Run run = {unpacked, panel, first, count};
        for_groups(product, groups, [&]<size_t Tokens>(const Group& group) { reuse<Tokens>(product, group, run); });
      }
    }
  }

  // The groups take turns to fetch the next run.
  template <size_t Tokens>
  [[gnu::noinline]] static void reuse(const StripProduct& product, const Group& group, const Run& run) {
    const auto [unpacked, panel, first, count] = run;
    const StripProduct copy = product;
    const size_t index = group.index, groups = group.count;
    typename Usual::template Sums<Tokens> sums(copy, group.first_token, panel);
    for (size_t b = first; b < first + count; ++b) {
      typename Usual::Packed(copy, panel, b)
          .template prefetch<2>(tiles_ahead(b, kRunBlocks, kStripPanels, copy.blocks), index, groups);
      sums.add(unpacked[b - first], b);
    }
  }
};

}  // namespace tetrad::cpu
