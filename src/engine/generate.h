#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "engine/engine.h"
#include "engine/sampler.h"

namespace tetrad {

struct GenerationOptions {
  SamplingOptions sampling;
  std::vector<Token> stop_tokens;
  std::optional<size_t> max_tokens;  // until the context is full
};

enum class Finish { stop, max_tokens, context_full };

struct Generation {
  Finish finish = Finish::stop;
  size_t prompt_tokens = 0;
  size_t generated_tokens = 0;  // a stop token included
  double prefill_seconds = 0;
  double decode_seconds = 0;  // for all generated tokens but the first
};

// Gets each token, a stop token too, with the logits that it was chosen from.
using OnToken = std::function<void(Token, std::span<const float> logits)>;

Generation generate(Engine& engine, std::span<const Token> prompt, const GenerationOptions& options,
                    const OnToken& on_token);

}  // namespace tetrad
