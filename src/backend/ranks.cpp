#include "backend/ranks.h"

#include <algorithm>
#include <array>

namespace tetrad {

void Ranks::add_in_order(const RankGroup& group, std::span<float> own, const float* others) {
  std::array<float, 1024> sums;
  for (size_t at = 0; at < own.size(); at += sums.size()) {
    const size_t count = std::min(sums.size(), own.size() - at);
    const auto part = [&](size_t index) {
      return index == group.own ? &own[at] : others + (index < group.own ? index : index - 1) * own.size() + at;
    };
    std::copy_n(part(0), count, sums.data());
    for (size_t index = 1; index < group.size; ++index) {
      const float* values = part(index);
      for (size_t i = 0; i < count; ++i) sums[i] += values[i];
    }
    std::copy_n(sums.data(), count, &own[at]);
  }
}

}  // namespace tetrad
