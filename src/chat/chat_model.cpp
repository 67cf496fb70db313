#include "chat/chat_model.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "chat/formats.h"
#include "chat/turn_terms.h"
#include "grammar/grammar.h"

namespace tetrad {
namespace {

class RawParser final : public Parser {
 public:
  explicit RawParser(OnEvent on_event) : on_event_(std::move(on_event)) {}
  void text(std::string_view text) override {
    if (!text.empty()) on_event_({Event::Kind::content, std::string(text)});
  }
  void marker(Marker) override {}
  void stop() override {}
  void finish() override {}

 private:
  OnEvent on_event_;
};

std::vector<Token> tokens_of(const std::vector<Marker>& markers, const Tokenizer& tokenizer) {
  std::vector<Token> tokens;
  for (const Marker marker : markers) {
    if (const auto token = tokenizer.find_added(marker.spelling)) tokens.push_back(*token);
  }
  return tokens;
}

// All that the grammar of a turn depends on.
std::string grammar_key(const Conversation& conversation) {
  const ToolChoice& choice = conversation.tool_choice;
  std::string key =
      fmt::format("{} {} {} {} {} {}", static_cast<int>(choice.mode), choice.parallel, choice.names.empty(),
                  conversation.browser, conversation.python, conversation.skips_reasoning());
  for (const Tool* tool : conversation.callable_tools())
    key += fmt::format("\n{} {} {}", json_string(tool->name), tool->strict, tool->parameters.dump());
  if (const auto& format = conversation.response_format)
    key += fmt::format("\n\n{} {} {}", format->name, format->strict, format->schema.dump());
  return key;
}

TokenReader::Options reading_options(const ChatModel& model, const Turn& turn, const Conversation* conversation) {
  TokenReader::Options options{.stop_tokens = turn.options.stop_tokens};
  options.spells_control_tokens = conversation == nullptr && turn.spells_control_tokens;
  if (conversation == nullptr) return options;
  options.markers = model.format().markers();
  if (!conversation->callable_tools().empty()) options.spelled = model.format().call_markers();
  std::erase_if(options.spelled,
                [&](Marker marker) { return model.tokenizer().find_added(marker.spelling).has_value(); });
  return options;
}

}  // namespace

struct ChatModel::Grammars {
  Grammars(const Tokenizer& tokenizer, size_t size, std::span<const Token> reserved)
      : index(tokenizer, size, reserved) {}
  grammar::TokenIndex index;
  grammar::GrammarCache cache{index};
};

ChatModel::ChatModel(const Checkpoint& checkpoint, const std::optional<std::string>& format)
    : origin_(checkpoint.path.string()),
      vocabulary_(checkpoint.config.vocabulary),
      tokenizer_(read_vocabulary(checkpoint.path, checkpoint.gguf.get())),
      format_name_(format ? format : detect_format(checkpoint.chat_template, tokenizer_)),
      stop_tokens_(checkpoint.generation.stop_tokens) {
  // Published models pad their embedding by a few rows in a hundred at most.
  if (tokenizer_.size() < vocabulary_ / 5 * 4) {
    log(LogLevel::warning, "{} has {} tokens in its tokenizer and {} in its weights; check that they belong together",
        origin_, tokenizer_.size(), vocabulary_);
  }
  if (format_name_) {
    format_ = make_format(*format_name_, checkpoint.chat_template);
    marker_tokens_ = tokens_of(format_->markers(), tokenizer_);
    // Some copies name a token within a turn, such as Harmony's <|end|>, as a stop, and some lack a real one.
    for (const Token token : marker_tokens_) std::erase(stop_tokens_, token);
    const std::vector<Token> own = tokens_of(format_->stops(), tokenizer_);
    stop_tokens_.insert(stop_tokens_.begin(), own.begin(), own.end());
  }
  std::erase_if(stop_tokens_, [&](Token token) { return static_cast<size_t>(token) >= vocabulary_; });
}

ChatModel::~ChatModel() = default;

const ChatFormat& ChatModel::format() const {
  if (format_) return *format_;
  fail(
      "{} has a chat template that tetrad does not know; pass --format harmony, seed-oss or chatml, or --raw to "
      "continue plain text",
      origin_);
}

void ChatModel::add_grammar(Turn& turn, const std::string& key,
                            const std::function<uint32_t(TurnTerms&)>& build) const {
  if (std::ranges::any_of(marker_tokens_, [&](Token token) { return static_cast<size_t>(token) >= vocabulary_; }))
    fail("{} has a tokenizer with more tokens than its weights have; take both from the same source", origin_);
  std::call_once(grammars_made_, [&] {
    std::vector<Token> reserved = marker_tokens_;
    reserved.insert(reserved.end(), stop_tokens_.begin(), stop_tokens_.end());
    grammars_ = std::make_unique<Grammars>(tokenizer_, vocabulary_, reserved);
  });
  turn.options.grammar = grammars_->cache.get(key, [&](grammar::Terms& terms, grammar::SchemaCompiler& schemas) {
    TurnTerms turn_terms(terms, schemas, tokenizer_, stop_tokens_);
    const grammar::Term term = build(turn_terms);
    if (term == grammar::kNever) fail("{} lacks tokens that such a turn needs; choose another --format", origin_);
    return term;
  });
  turn.warnings = turn.options.grammar->warnings();
}

Turn ChatModel::prepare(const Conversation& conversation, GenerationOptions options, bool enforce) const {
  Prompt::Encoded prompt = format().render(conversation).encode(tokenizer_);
  options.stop_tokens = stop_tokens_;
  options.landmarks = std::move(prompt.landmarks);
  options.landmark_tokens = marker_tokens_;
  Turn turn{std::move(prompt.tokens), std::move(options)};
  if (!enforce) return turn;
  turn.options.thinking_budget = conversation.thinking_budget;
  add_grammar(turn, grammar_key(conversation), [&](TurnTerms& terms) { return format_->turn(conversation, terms); });
  return turn;
}

Turn ChatModel::prepare_raw(std::vector<Token> prompt, GenerationOptions options,
                            const std::optional<ResponseFormat>& response_format) const {
  options.stop_tokens = stop_tokens_;
  options.landmark_tokens = marker_tokens_;
  Turn turn{std::move(prompt), std::move(options)};
  if (!response_format) return turn;
  add_grammar(turn, fmt::format("raw {} {}", response_format->strict, response_format->schema.dump()),
              [&](TurnTerms& terms) {
                return terms.terms().sequence({terms.answer(*response_format), terms.stop()});
              });
  return turn;
}

const char* finish_reason(const Generation& generation, const Message& message) {
  switch (generation.finish) {
    case Finish::stop: return message.tool_calls.empty() ? "stop" : "tool_calls";
    case Finish::cancelled: return "cancelled";
    case Finish::failed: return "failed";
    default: return "length";
  }
}

TurnReader::TurnReader(const ChatModel& model, const Turn& turn, const Conversation* conversation, OnEvent on_event)
    : parser_(conversation == nullptr
                  ? std::make_unique<RawParser>(std::move(on_event))
                  : model.format().make_parser(*conversation, {.enforced = turn.options.grammar != nullptr},
                                               std::move(on_event))),
      tokens_(model.tokenizer(), reading_options(model, turn, conversation), *parser_) {}

}  // namespace tetrad
