#pragma once

#include "server/api.h"

namespace tetrad::server::openai {

void chat_completions(Call& call);
void completions(Call& call);

void create_response(Call& call);
void count_response_tokens(Call& call);
void get_response(Call& call);
void delete_response(Call& call);
void codex_catalog(Call& call);

JsonObject error_object(const ApiError& error);

// A call as Chat Completions has it.
JsonObject call_object(const ToolCall& call, std::string_view arguments);

// A token's text or, if it is no whole text, its bytes spelled out.
std::string token_text(const Tokenizer& tokenizer, Token token);
// Each with its `token`, `logprob`, `bytes` and `top_logprobs`.
JsonArray logprob_entries(const Tokenizer& tokenizer, std::span<const ScoredToken> tokens);

// What Chat Completions and Completions share: the fields round their choices, and their usage.
class Envelope {
 public:
  Envelope(Call& call, const Json& request, std::string_view id_prefix, std::string_view object);

  bool streams() const { return streams_; }
  size_t choices() const { return choices_; }  // for each prompt
  void count(size_t index, const Outcome& outcome);

  void send(const JsonObject& choice);
  // With the choices, unless they were streamed.
  void finish(const JsonArray& choices);

 private:
  Call& call_;
  bool streams_;
  bool streams_usage_;
  size_t choices_;
  JsonObject head_;
  size_t prompt_tokens_ = 0;
  size_t cached_tokens_ = 0;
  size_t completion_tokens_ = 0;
  size_t reasoning_tokens_ = 0;
};

}  // namespace tetrad::server::openai
