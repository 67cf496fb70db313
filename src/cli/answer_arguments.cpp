#include "base/error.h"
#include "base/random.h"
#include "chat/request.h"
#include "cli/commands.h"

namespace tetrad::cli {

SamplingOptions AnswerArguments::sampling_options(const Checkpoint& checkpoint) const {
  SamplingOptions options = SamplingOptions::defaults(checkpoint.generation);
  options.temperature = sampling.temperature.value_or(options.temperature);
  options.top_k = sampling.top_k.value_or(options.top_k);
  options.top_p = sampling.top_p.value_or(options.top_p);
  options.min_p = sampling.min_p.value_or(options.min_p);
  options.repetition_penalty = sampling.repetition_penalty.value_or(options.repetition_penalty);
  options.presence_penalty = sampling.presence_penalty;
  options.frequency_penalty = sampling.frequency_penalty;
  options.logit_bias = sampling.logit_bias;
  options.seed = sampling.seed.value_or(random_bits());
  try {
    options.check(checkpoint.config.vocabulary);
  } catch (const Error& error) {
    fail("{}; correct the flag, or pass it to override the settings in {}", error.what(), checkpoint.path.string());
  }
  return options;
}

Conversation AnswerArguments::opening_conversation() const {
  Conversation conversation;
  if (system) conversation.messages.push_back({Role::system, *system});
  conversation.effort = parse_effort(effort.value_or("medium")).value_or(Effort::medium);
  if (thinking_budget >= 0) conversation.thinking_budget = static_cast<size_t>(thinking_budget);
  return conversation;
}

server::Defaults ServeArguments::defaults(const Checkpoint& checkpoint) const {
  return {.conversation = opening_conversation(),
          .sampling = sampling_options(checkpoint),
          .fixed_seed = sampling.seed.has_value(),
          .max_tokens = max_tokens,
          .enforce = !no_enforce};
}

}  // namespace tetrad::cli
