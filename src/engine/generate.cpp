#include "engine/generate.h"

#include <algorithm>

#include "base/stopwatch.h"
#include "engine/guide.h"

namespace tetrad {
namespace {

struct Cancelled {};

// Returns how the output ended, and counts its tokens.
Finish decode(Transcript& transcript, std::span<const float> logits, const GenerationOptions& options,
              const OnToken& on_token, size_t& generated) {
  const size_t prompt_size = transcript.tokens().size();
  const size_t room = transcript.engine().context() - prompt_size + 1;  // the last token is never fed back
  const size_t limit = std::min(options.max_tokens.value_or(room), room);
  const Finish at_limit = limit == options.max_tokens ? Finish::max_tokens : Finish::context_full;
  Sampler sampler(options.sampling);
  std::optional<Guide> guide;
  if (options.grammar) guide.emplace(options.grammar, options.thinking_budget, limit);
  while (true) {
    const History history = {transcript.tokens(), prompt_size};
    const std::optional<Token> token = guide ? guide->next(sampler, logits, history) : sampler.sample(logits, history);
    if (!token) return Finish::max_tokens;
    ++generated;
    on_token(*token, logits);
    if (guide && guide->is_complete()) return guide->steered() ? at_limit : Finish::stop;
    if (!guide && std::ranges::count(options.stop_tokens, *token) > 0) return Finish::stop;
    if (generated >= limit) return at_limit;
    if (options.cancel != nullptr && *options.cancel) return Finish::cancelled;
    logits = transcript.append(*token);
  }
}

}  // namespace

Generation generate(Transcript& transcript, std::span<const Token> prompt, const GenerationOptions& options,
                    const OnToken& on_token) {
  options.sampling.check(transcript.engine().vocabulary());
  Generation result;
  result.prompt_tokens = prompt.size();
  const Stopwatch stopwatch;
  try {
    const Transcript::Start start = transcript.start(prompt, [&] {
      if (options.cancel != nullptr && *options.cancel) throw Cancelled();
    });
    result.cached_tokens = start.cached_tokens;
    result.prefill_seconds = stopwatch.seconds();
    result.finish = decode(transcript, start.logits, options, on_token, result.generated_tokens);
  } catch (const Cancelled&) {
    result.finish = Finish::cancelled;
  }
  result.decode_seconds = stopwatch.seconds() - result.prefill_seconds;
  return result;
}

}  // namespace tetrad
