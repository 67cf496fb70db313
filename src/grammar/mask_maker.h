#pragma once

#include <map>
#include <vector>

#include "grammar/terms.h"
#include "grammar/token_index.h"

namespace tetrad::grammar {

// Finds the tokens that a state allows, by walking the vocabulary's tries beside a deterministic automaton. The
// automaton is built only as far as walks go, and is kept for later ones. Other streams wait for a mask, so its work
// is limited: past the limit, the mask lacks some tokens of several bytes, whose text can still be spelled out.
class MaskMaker {
 public:
  MaskMaker(Terms& terms, const TokenIndex& index) : terms_(terms), index_(index) {}

  void fill(std::span<const Term> state, Mask& mask);

 private:
  struct State {
    const std::vector<Term>* terms = nullptr;
    bool expanded = false;
    std::vector<Edge> edges;
    ByteSet live;                    // the bytes that some edge takes
    std::vector<State*> next;        // by byte, once a walk has left this state
    std::vector<Term> last_targets;  // neighbouring bytes mostly lead to the same state
    State* last_next = nullptr;
    Mask mask;             // kept if it took long to make
    size_t last_fill = 0;  // that walked here
  };

  State& state_of(std::vector<Term> terms);
  void expand(State& state);
  State& follow(State& state, uint8_t byte);
  void walk(const TokenTrie& trie, const TokenTrie::Node& node, State& state, Mask& mask);

  Terms& terms_;
  const TokenIndex& index_;
  std::map<std::vector<Term>, State> states_;
  std::vector<Term> targets_;
  size_t size_bytes_ = 0;
  size_t visited_ = 0;
  size_t fills_ = 0;
  size_t edges_walked_ = 0;
};

}  // namespace tetrad::grammar
