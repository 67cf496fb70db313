#include "engine/generate.h"

#include <algorithm>

#include "base/stopwatch.h"

namespace tetrad {

Generation generate(Engine& engine, std::span<const Token> prompt, const GenerationOptions& options,
                    const OnToken& on_token) {
  options.sampling.check(engine.vocabulary());
  Sampler sampler(options.sampling);
  Sequence sequence;
  Generation result;
  result.prompt_tokens = prompt.size();
  const Stopwatch stopwatch;
  std::span<const float> logits = engine.feed(sequence, prompt);
  result.prefill_seconds = stopwatch.seconds();

  const auto finish_after = [&](Token token) -> std::optional<Finish> {
    if (std::ranges::count(options.stop_tokens, token) > 0) return Finish::stop;
    if (result.generated_tokens == options.max_tokens) return Finish::max_tokens;
    return sequence.size() == engine.context() ? std::optional(Finish::context_full) : std::nullopt;
  };
  while (true) {
    const Token token = sampler.sample(logits, {sequence.tokens(), prompt.size()});
    ++result.generated_tokens;
    on_token(token, logits);
    if (const std::optional<Finish> finish = finish_after(token)) {
      result.finish = *finish;
      break;
    }
    logits = engine.feed(sequence, {&token, 1});
  }
  result.decode_seconds = stopwatch.seconds() - result.prefill_seconds;
  return result;
}

}  // namespace tetrad
