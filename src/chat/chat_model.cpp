#include "chat/chat_model.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "chat/formats.h"
#include "chat/output_reader.h"
#include "chat/turn_terms.h"
#include "grammar/grammar.h"

namespace tetrad {
namespace {

class RawParser final : public Parser {
 public:
  explicit RawParser(const OnEvent& on_event) : on_event_(on_event) {}
  void text(std::string_view text) override {
    if (!text.empty()) on_event_({Event::Kind::content, std::string(text)});
  }
  void marker(Marker) override {}
  void stop() override {}
  void finish() override {}

 private:
  const OnEvent& on_event_;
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
    // Some copies name a token within a turn, such as Harmony's <|end|>, as a stop, and some lack a real one.
    for (const Token token : tokens_of(format_->markers(), tokenizer_)) std::erase(stop_tokens_, token);
    const std::vector<Token> own = tokens_of(format_->stops(), tokenizer_);
    stop_tokens_.insert(stop_tokens_.begin(), own.begin(), own.end());
  }
  std::erase_if(stop_tokens_, [&](Token token) { return static_cast<size_t>(token) >= vocabulary_; });
}

ChatModel::~ChatModel() = default;

ChatModel::Grammars& ChatModel::grammars() const {
  std::call_once(grammars_made_, [&] {
    std::vector<Token> reserved = tokens_of(format_->markers(), tokenizer_);
    if (std::ranges::any_of(reserved, [&](Token token) { return static_cast<size_t>(token) >= vocabulary_; })) {
      fail("{} has a tokenizer with more tokens than its weights have; take both from the same source", origin_);
    }
    reserved.insert(reserved.end(), stop_tokens_.begin(), stop_tokens_.end());
    grammars_ = std::make_unique<Grammars>(tokenizer_, vocabulary_, reserved);
  });
  return *grammars_;
}

Turn ChatModel::prepare(const Conversation& conversation, GenerationOptions options, bool enforce) const {
  if (!format_) {
    fail(
        "{} has a chat template that tetrad does not know; pass --format harmony, seed-oss or chatml, or --raw to "
        "continue plain text",
        origin_);
  }
  Turn turn{format_->render(conversation).tokens(tokenizer_), std::move(options)};
  turn.options.stop_tokens = stop_tokens_;
  if (!enforce) return turn;
  turn.options.thinking_budget = conversation.thinking_budget;
  turn.options.grammar =
      grammars().cache.get(grammar_key(conversation), [&](grammar::Terms& terms, grammar::SchemaCompiler& schemas) {
        TurnTerms turn_terms(terms, schemas, tokenizer_, stop_tokens_);
        const grammar::Term term = format_->turn(conversation, turn_terms);
        if (term == grammar::kNever) fail("{} lacks tokens that such a turn needs; choose another --format", origin_);
        return term;
      });
  turn.warnings = turn.options.grammar->warnings();
  return turn;
}

Turn ChatModel::prepare_raw(std::string_view prompt, GenerationOptions options) const {
  options.stop_tokens = stop_tokens_;
  return {tokenizer_.encode_raw(prompt), std::move(options)};
}

Generation ChatModel::answer(Transcript& transcript, const Turn& turn, const Conversation* conversation,
                             const OnEvent& on_event, const OnToken& on_token) const {
  std::vector<Marker> markers;
  std::vector<Marker> spelled;
  std::unique_ptr<Parser> parser = std::make_unique<RawParser>(on_event);
  if (conversation != nullptr) {
    parser = format_->make_parser(*conversation, {.enforced = turn.options.grammar != nullptr}, on_event);
    markers = format_->markers();
    if (!conversation->callable_tools().empty()) spelled = format_->call_markers();
    std::erase_if(spelled, [&](Marker marker) { return tokenizer_.find_added(marker.spelling).has_value(); });
  }
  TokenReader reader(tokenizer_, markers, spelled, stop_tokens_, *parser);
  const Generation generation =
      generate(transcript, turn.prompt, turn.options, [&](Token token, std::span<const float> logits) {
        if (on_token) on_token(token, logits);
        reader.push(token);
      });
  reader.finish();
  return generation;
}

}  // namespace tetrad
