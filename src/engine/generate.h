#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/sampler.h"
#include "engine/transcript.h"

namespace tetrad {

namespace grammar {
class Grammar;
}

struct GenerationOptions {
  SamplingOptions sampling;
  std::optional<size_t> max_tokens;  // until the context is full
  // With a grammar, the output ends when it is complete, and the stop tokens are not used.
  std::vector<Token> stop_tokens;
  std::shared_ptr<grammar::Grammar> grammar;
  std::optional<size_t> thinking_budget;  // needs a grammar
  const std::atomic<bool>* cancel = nullptr;
};

enum class Finish { stop, max_tokens, context_full, cancelled };

struct Generation {
  Finish finish = Finish::stop;
  size_t prompt_tokens = 0;
  size_t cached_tokens = 0;     // of the prompt
  size_t generated_tokens = 0;  // a stop token included
  double prefill_seconds = 0;
  double decode_seconds = 0;  // for all generated tokens but the first
};

// Gets each token, a stop token too, with the logits that it was chosen from.
using OnToken = std::function<void(Token, std::span<const float> logits)>;

Generation generate(Transcript& transcript, std::span<const Token> prompt, const GenerationOptions& options,
                    const OnToken& on_token);

}  // namespace tetrad
