// The strings that two terms share. Their pairs of derivatives are all visited beforehand, because a pair can lead
// nowhere although each of its terms does.

#include <deque>

#include "grammar/terms.h"

namespace tetrad::grammar {
namespace {

constexpr size_t kMaxPairs = 30'000;

}  // namespace

std::vector<std::pair<ByteSet, Terms::Key>> Terms::joint_edges(const Key& key) {
  std::vector<Edge> firsts;
  std::vector<Edge> seconds;
  expand(key.a, firsts);
  expand(key.b, seconds);
  std::vector<std::pair<ByteSet, Key>> edges;
  for (const Edge& first : firsts) {
    for (const Edge& second : seconds) {
      const ByteSet shared = *bytes_of(first.symbol) & *bytes_of(second.symbol);
      if (shared.any()) edges.emplace_back(shared, Key{Kind::both, first.rest, second.rest});
    }
  }
  return edges;
}

std::optional<Term> Terms::intersect(Term first, Term second) {
  if (first == second) return first;
  const Key root{Kind::both, first, second};
  std::unordered_map<Key, std::vector<Key>, KeyHash> sources = {{root, {}}};
  std::deque<std::pair<Key, uint32_t>> measured;
  size_t steps = 0;
  for (std::deque<Key> unseen = {root}; !unseen.empty(); unseen.pop_front()) {
    const Key pair = unseen.front();
    if (shortest(pair.a) == 0 && shortest(pair.b) == 0) measured.emplace_back(pair, 0);
    for (const auto& [set, rest] : joint_edges(pair)) {
      const auto [entry, added] = sources.try_emplace(rest);
      entry->second.push_back(pair);
      if (added) unseen.push_back(rest);
      ++steps;
    }
    if (sources.size() > kMaxPairs || steps > 16 * kMaxPairs) return std::nullopt;
  }
  // Backwards from the pairs that can end, so each is first reached by its shortest way.
  for (; !measured.empty(); measured.pop_front()) {
    const auto [pair, length] = measured.front();
    const auto unmeasured = sources.extract(pair);
    if (!unmeasured) continue;
    joint_lengths_[pair] = length;
    for (const Key& source : unmeasured.mapped()) measured.emplace_back(source, length + 1);
  }
  return joint_lengths_.contains(root) ? intern(root) : kNever;
}

}  // namespace tetrad::grammar
