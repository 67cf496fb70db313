#pragma once

#include <deque>
#include <optional>

#include "engine/sampler.h"
#include "grammar/grammar.h"

namespace tetrad {

// Chooses the tokens of one output so that it follows a grammar, a thinking budget and a token limit.
//
// A token is first drawn as if there were no grammar, and stands if the grammar allows it. So output that is right by
// itself is never changed, and a mask is made only where the model goes wrong.
class Guide {
 public:
  // Without a budget below the limit, one is chosen that leaves room for an answer.
  Guide(std::shared_ptr<grammar::Grammar> grammar, std::optional<size_t> thinking_budget, size_t token_limit);

  // Nothing if the vocabulary has no token that is allowed.
  std::optional<Token> next(Sampler& sampler, Logits& logits, History history);

  bool is_complete() const { return matcher_.is_complete(); }
  // Whether the limit came so close that the output was led to its shortest ending.
  bool steered() const { return steered_; }

 private:
  grammar::Matcher matcher_;
  size_t token_limit_;
  size_t thinking_budget_;
  size_t generated_ = 0;
  grammar::Mask mask_;
  std::deque<Token> ending_;
  bool steered_ = false;
};

}  // namespace tetrad
