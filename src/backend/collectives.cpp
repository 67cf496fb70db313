#include "backend/collectives.h"

#include <algorithm>
#include <vector>

#include "base/numbers.h"

namespace tetrad {
namespace {

// Up to this many values received, a second exchange would take longer than the bytes that it saves.
constexpr size_t kMostDirectValues = size_t{1} << 16;

}  // namespace

size_t Collectives::scratch_floats(const RankGroup& group, size_t most_values) {
  return group.size == 1 ? 0 : std::max(round_up(most_values, group.size), kMostDirectValues);
}

// Either each rank gets all the values and adds them, or it adds one piece of them and sends that to the others.
void Collectives::sum(const RankGroup& group, std::span<float> values, float* scratch) {
  if (group.size == 1 || values.empty()) return;
  const bool direct = group.size == 2 || values.size() * (group.size - 1) <= kMostDirectValues;
  const auto piece_of = [&](size_t index) {
    const size_t begin = values.size() * index / group.size;
    return direct ? values : values.subspan(begin, values.size() * (index + 1) / group.size - begin);
  };
  const std::span<float> own = piece_of(group.own);
  std::vector<Outgoing> pieces, own_sums;
  std::vector<Incoming> parts, other_sums;
  for (size_t index = 0; index < group.size; ++index) {
    if (index == group.own) continue;
    const size_t rank = group.first + index;
    pieces.push_back({rank, std::as_bytes(piece_of(index))});
    parts.push_back({rank, std::as_writable_bytes(std::span(scratch + parts.size() * own.size(), own.size()))});
    own_sums.push_back({rank, std::as_bytes(own)});
    other_sums.push_back({rank, std::as_writable_bytes(piece_of(index))});
  }
  exchange(pieces, parts);
  add_in_order(group, own, scratch);
  if (!direct) exchange(own_sums, other_sums);
}

}  // namespace tetrad
