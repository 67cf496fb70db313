#pragma once

#include "backend/cpu/generic/vector_math.h"
#include "backend/cpu/kernels.h"

namespace tetrad::cpu {

// The low nibbles that a screen leaves out are as good as independent and uniform, with a mean square of 21.5. A row's
// error then has the variance 21.5 * sum(scale^2 * energy) over its blocks, and tails that are lighter than a normal
// distribution's: it passes seven deviations with a probability of about exp(-7 * 7 / 2), or 2e-11, at most.
template <class Isa>
void add_screen_margins(const std::byte* strip, size_t blocks, const float* energies, float* sums) {
  using V = VectorMath<Isa>;
  constexpr float kMarginSquared = 7 * 7 * 21.5F;
  typename V::Floats variances[kStripRows / V::kLanes] = {};
  for (size_t b = 0; b < blocks; ++b) {
#pragma GCC unroll 16
    for (size_t row = 0; row < kStripRows; row += V::kLanes) {
      const HighTile& tile = reinterpret_cast<const HighTile*>(strip)[row / kTileRows * blocks + b];
      const auto scales = V::from_halves(tile.scales + row % kTileRows);
      variances[row / V::kLanes] = V::multiply_add(scales * scales, V::splat(energies[b]), variances[row / V::kLanes]);
    }
  }
  const auto* of_row = reinterpret_cast<const float*>(variances);
  for (size_t row = 0; row < kStripRows; ++row) sums[row] += __builtin_sqrtf(kMarginSquared * of_row[row]);
}

}  // namespace tetrad::cpu
