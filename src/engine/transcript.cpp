#include "engine/transcript.h"

#include <algorithm>
#include <utility>

namespace tetrad {

Transcript::Start Transcript::start(std::span<const Token> prompt, const std::function<void()>& checkpoint) {
  engine_.check_tokens(prompt);
  // The last token is always computed, for its logits.
  const auto rewind = [&](Sequence& sequence) {
    const std::span<const Token> held = sequence.tokens();
    const auto shared = std::mismatch(held.begin(), held.end(), prompt.begin(), prompt.end() - 1).first - held.begin();
    return engine_.cache().rewind(sequence, static_cast<size_t>(shared));
  };
  if (!rewind(sequence_)) sequence_ = rewind(last_prompt_) ? std::move(last_prompt_) : Sequence();
  last_prompt_ = {};
  const size_t cached = sequence_.size();
  const std::span<const float> logits = engine_.feed(sequence_, prompt.subspan(cached), checkpoint);
  last_prompt_ = sequence_;
  return {logits, cached};
}

}  // namespace tetrad
