#pragma once

#include <functional>
#include <span>

#include "engine/engine.h"

namespace tetrad {

// A sequence that follows a conversation from prompt to prompt, and computes only what each one changes.
//
// The next prompt seldom goes on from the last answer, because formats drop or rewrite reasoning. It parts from it
// near the end of the last prompt. By then the sliding layers have moved on, so that point is kept as well.
class Transcript {
 public:
  explicit Transcript(Engine& engine) : engine_(engine) {}

  struct Start {
    std::span<const float> logits;
    size_t cached_tokens;
  };
  // Makes the sequence hold exactly `prompt`. `checkpoint` is called between layers, and may throw.
  Start start(std::span<const Token> prompt, const std::function<void()>& checkpoint = {});
  std::span<const float> append(Token token) { return engine_.feed(sequence_, {&token, 1}); }

  Engine& engine() const { return engine_; }
  std::span<const Token> tokens() const { return sequence_.tokens(); }

 private:
  Engine& engine_;
  Sequence sequence_;
  Sequence last_prompt_;
};

}  // namespace tetrad
