#include "grammar/mask_maker.h"

#include <algorithm>
#include <utility>

namespace tetrad::grammar {
namespace {

// Past this size the automaton is dropped, and grows again.
constexpr size_t kMaxBytes = size_t{32} << 20;
constexpr size_t kVisitsWorthKeeping = 1500;
// Of the distinct states of one mask. Those that were built before count too, so that a mask does not depend on them.
constexpr size_t kMaxEdges = 40'000;

}  // namespace

void MaskMaker::fill(std::span<const Term> state, Mask& mask) {
  if (size_bytes_ > kMaxBytes) {
    states_.clear();
    size_bytes_ = 0;
  }
  std::vector<Term> terms;
  for (const Term term : state) terms.push_back(terms_.seen_from_afar(term, index_.longest_bytes() + 1));
  terms_.tidy(terms);
  State& start = state_of(terms);
  if (!start.mask.empty()) {
    mask = start.mask;
    return;
  }

  Terms::Opening widest;
  std::vector<Term> unsure;  // of which plain tokens they allow
  for (const Term term : terms) {
    const Terms::Opening opening = terms_.opening(term);
    widest = {std::max(widest.plain_characters, opening.plain_characters), false,
              widest.any_bytes || opening.any_bytes};
    if (!opening.exact) unsure.push_back(term);
  }
  visited_ = edges_walked_ = 0;
  ++fills_;
  mask = widest.any_bytes ? index_.all_text() : index_.plain_up_to(widest.plain_characters);
  if (!widest.any_bytes) walk(index_.others(), index_.others().nodes.front(), start, mask);
  if (widest.plain_characters < index_.longest_bytes())
    walk(index_.plain(), index_.plain().nodes.front(), state_of(unsure), mask);
  expand(start);
  for (const Edge& edge : start.edges) {
    if (terms_.bytes_of(edge.symbol) == nullptr) allow(mask, terms_.token_of(edge.symbol));
  }
  if (visited_ > kVisitsWorthKeeping) {
    start.mask = mask;
    size_bytes_ += mask.size() * sizeof(uint32_t);
  }
}

MaskMaker::State& MaskMaker::state_of(std::vector<Term> terms) {
  const auto [entry, added] = states_.try_emplace(std::move(terms));
  if (added) {
    entry->second.terms = &entry->first;
    size_bytes_ += sizeof(State) + entry->first.size() * sizeof(Term);
  }
  return entry->second;
}

void MaskMaker::expand(State& state) {
  if (std::exchange(state.expanded, true)) return;
  for (const Term term : *state.terms) terms_.expand(term, state.edges);
  for (const Edge& edge : state.edges) {
    if (const ByteSet* bytes = terms_.bytes_of(edge.symbol)) state.live |= *bytes;
  }
  size_bytes_ += state.edges.size() * sizeof(Edge);
}

MaskMaker::State& MaskMaker::follow(State& state, uint8_t byte) {
  if (state.next.empty()) {
    state.next.resize(256);
    size_bytes_ += 256 * sizeof(void*);
  }
  if (state.next[byte] != nullptr) return *state.next[byte];
  targets_.clear();
  for (const Edge& edge : state.edges) {
    const ByteSet* bytes = terms_.bytes_of(edge.symbol);
    if (bytes != nullptr && (*bytes)[byte]) targets_.push_back(edge.rest);
  }
  if (targets_ != state.last_targets) {
    state.last_targets = targets_;
    terms_.tidy(targets_);
    state.last_next = &state_of(targets_);
    expand(*state.last_next);
  }
  return *(state.next[byte] = state.last_next);
}

void MaskMaker::walk(const TokenTrie& trie, const TokenTrie::Node& node, State& state, Mask& mask) {
  if (!state.expanded) expand(state);
  visited_ += node.children;
  if (std::exchange(state.last_fill, fills_) != fills_) edges_walked_ += state.edges.size();
  for (const TokenTrie::Node& child : trie.children_of(node)) {
    if (!state.live[child.byte]) continue;
    if (child.token >= 0) allow(mask, child.token);
    if (child.children > 0 && edges_walked_ <= kMaxEdges) walk(trie, child, follow(state, child.byte), mask);
  }
}

}  // namespace tetrad::grammar
