#pragma once

#include <optional>

#include "engine/guide.h"
#include "engine/job.h"

namespace tetrad {

// Chooses the tokens of one output, and knows when it has ended.
class Decoder {
 public:
  Decoder(const GenerationOptions& options, size_t prompt_size, size_t context);

  // Follows `tokens`, which are the prompt and the output so far. With no token, the output has ended.
  std::optional<Token> next(std::span<const float> logits, std::span<const Token> tokens);
  std::optional<Finish> finish() const { return finish_; }

 private:
  std::vector<Token> stop_tokens_;
  size_t prompt_size_;
  size_t limit_;
  Finish at_limit_;
  Sampler sampler_;
  std::optional<Guide> guide_;
  std::optional<Finish> finish_;
};

}  // namespace tetrad
