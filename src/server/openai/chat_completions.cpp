#include "chat/request.h"
#include "server/openai/openai.h"

namespace tetrad::server::openai {
namespace {

class ChatCompletion {
 public:
  ChatCompletion(Call& call, const Json& request)
      : call_(call),
        envelope_(call, request, "chatcmpl-",
                  request["stream"].boolean_or(false) ? "chat.completion.chunk" : "chat.completion"),
        shows_reasoning_(request["include_reasoning"].boolean_or(true) &&
                         !request["reasoning"]["exclude"].boolean_or(false)) {
    Ask ask(call.service);
    ask.conversation = parse_chat_request(request, call.defaults());
    ask.read_options(request);
    ask.read_logprobs(request);
    ask.choices = envelope_.choices();
    has_logprobs_ = ask.answer.top_logprobs.has_value();
    call.start(std::move(ask));
  }

  void write() {
    if (envelope_.streams()) call_.begin_stream(Framing::events, [&] { send({}); });
    JsonArray choices;
    for (; index_ < envelope_.choices(); ++index_) envelope_.streams() ? stream_choice() : add_choice(choices);
    envelope_.finish(choices);
  }

 private:
  void add_choice(JsonArray& choices) {
    std::vector<ScoredToken> tokens;
    const Outcome& outcome = call_.read(
        index_, [&](const Piece& piece) { tokens.insert(tokens.end(), piece.tokens.begin(), piece.tokens.end()); });
    tokens.insert(tokens.end(), outcome.last_tokens.begin(), outcome.last_tokens.end());
    const Message& reply = outcome.message;
    JsonObject message{{"role", "assistant"},
                       {"content", reply.content.empty() && !reply.tool_calls.empty() ? JsonValue() : reply.content}};
    if (!reply.reasoning.empty()) message.add(reasoning_fields(reply.reasoning));
    JsonArray calls;
    for (const ToolCall& call : reply.tool_calls) calls.emplace_back(call_object(call, call.arguments));
    if (!calls.empty()) message.add("tool_calls", calls);
    choices.emplace_back(choice("message", message, tokens, outcome.finish_reason()));
    envelope_.count(index_, outcome);
  }

  void stream_choice() {
    send({{"role", "assistant"}});
    size_t calls = 0;
    const Outcome& outcome = call_.read(index_, [&](const Piece& piece) {
      const Event& event = piece.event;
      if (event.kind == Event::Kind::content) return send({{"content", event.text}}, piece.tokens);
      if (event.kind == Event::Kind::reasoning) {
        if (shows_reasoning_ || has_logprobs_) send(reasoning_fields(event.text), piece.tokens);
        return;
      }
      const JsonObject index{{"index", calls++}};
      const JsonObject arguments{{"arguments", event.call.arguments}};
      send({{"tool_calls", JsonArray{JsonObject(index).add(call_object(event.call, ""))}}});
      send({{"tool_calls", JsonArray{JsonObject(index).add("function", arguments)}}}, piece.tokens);
    });
    send({}, outcome.last_tokens, outcome.finish_reason());
    envelope_.count(index_, outcome);
  }

  void send(const JsonObject& delta, std::span<const ScoredToken> tokens = {}, const JsonValue& finish = {}) {
    envelope_.send(choice("delta", delta, tokens, finish));
  }

  JsonObject choice(std::string_view key, const JsonObject& value, std::span<const ScoredToken> tokens,
                    const JsonValue& finish) const {
    const JsonObject logprobs{{"content", logprob_entries(call_.service.model.tokenizer(), tokens)}};
    return {{"index", index_},
            {key, value},
            {"logprobs", tokens.empty() ? JsonValue() : logprobs},
            {"finish_reason", finish}};
  }

  JsonObject reasoning_fields(const std::string& text) const {
    const std::string& chosen = call_.service.options.reasoning_field;
    JsonObject fields;
    for (const char* name : {"reasoning", "reasoning_content"}) {
      if (shows_reasoning_ && (chosen == "both" || chosen == name)) fields.add(name, text);
    }
    return fields;
  }

  Call& call_;
  Envelope envelope_;
  bool shows_reasoning_;
  bool has_logprobs_ = false;
  size_t index_ = 0;
};

}  // namespace

void chat_completions(Call& call) { ChatCompletion(call, call.json()).write(); }

}  // namespace tetrad::server::openai
