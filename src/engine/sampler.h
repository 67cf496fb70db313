#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "base/token.h"
#include "checkpoint/config.h"

namespace tetrad {

// Throws if a logit is not finite.
void check_finite(std::span<const float> logits);

// In the order that they apply.
struct SamplingOptions {
  std::map<Token, double> logit_bias;  // -infinity bans a token
  double repetition_penalty = 1;       // divides positive logits and multiplies negative ones; counts the prompt
  double presence_penalty = 0;         // these two count the generated tokens alone
  double frequency_penalty = 0;
  double temperature = 1;  // 0 takes the highest logit
  size_t top_k = 0;        // 0 keeps all
  double top_p = 1;
  double min_p = 0;
  uint64_t seed = 0;

  static SamplingOptions defaults(const GenerationConfig& config);
  // Throws if a value is out of range.
  void check(size_t vocabulary) const;
};

// What a sequence holds when its next token is chosen.
struct History {
  std::span<const Token> tokens;
  size_t prompt_size = 0;
};

// Gumbel-max sampling with noise that is a function of the seed, the position and the token id. It keeps no state
// between calls, so the same logits give the same token however the sequence got there. Ties go to the lowest id.
class Sampler {
 public:
  explicit Sampler(SamplingOptions options) : options_(std::move(options)) {}

  // `allowed` has a bit for each token, or is empty if all are. Throws if a logit is not finite.
  Token sample(std::span<const float> logits, History history, std::span<const uint32_t> allowed = {});

 private:
  struct Candidate {
    Token token;
    float score;  // the logit over the temperature, less the highest such
  };

  void adjust(History history);
  void truncate();
  void keep_nucleus();
  Token draw(size_t position) const;

  SamplingOptions options_;
  std::vector<float> logits_;
  std::vector<Candidate> candidates_;
};

struct TokenLogprob {
  Token token;
  double logprob;
};

// Of the model's own distribution, before any sampling option.
struct Logprobs {
  double chosen = 0;
  std::vector<TokenLogprob> top;  // the most likely first
};

Logprobs compute_logprobs(std::span<const float> logits, Token chosen, size_t top_count);

}  // namespace tetrad
