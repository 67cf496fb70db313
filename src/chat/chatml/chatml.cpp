#include "chat/chatml/chatml.h"

#include <utility>

#include "base/text.h"
#include "chat/repair.h"
#include "chat/span_parser.h"
#include "chat/span_turn.h"

namespace tetrad::chatml {
namespace {

// The arguments are cut from the text, since a document would round their numbers and has a limit on depth.
std::optional<ToolCall> read_usual_call(std::string_view json, std::span<const Tool> tools) {
  const auto take = [&](std::string_view word) {
    json = trim(json);
    const bool there = json.starts_with(word);
    json.remove_prefix(there ? word.size() : 0);
    return there;
  };
  if (!take("{") || !take("\"name\"") || !take(":")) return std::nullopt;
  const size_t end = json.find("\"arguments\"");
  const std::string_view before = trim(json.substr(0, end));
  const auto name = before.ends_with(',') ? try_parse_json(before.substr(0, before.size() - 1)) : std::nullopt;
  if (end == std::string_view::npos || !name || !name->is_string()) return std::nullopt;
  json.remove_prefix(end);
  if (!take("\"arguments\"") || !take(":") || !trim(json).starts_with('{')) return std::nullopt;
  const auto arguments = leading_json(trim(json), false);
  return arguments ? std::optional(ToolCall{repair_tool_name(name->string(), tools), arguments->json}) : std::nullopt;
}

void add_call(const Json& json, std::span<const Tool> tools, std::vector<ToolCall>& calls) {
  const Json call = json.is_object() && json["function"].is_object() ? json["function"] : json;
  if (!call.is_object() || !call["name"].is_string()) return;
  const Json arguments = call["arguments"].otherwise(call["parameters"]);
  const std::string text = arguments.is_string() ? arguments.string() : arguments.present() ? arguments.dump() : "";
  const std::string& name = call["name"].string();
  calls.push_back({repair_tool_name(name, tools), repair_arguments(text, true, find_tool(name, tools)).value_or("{}")});
}

SpanParser::Calls read_calls(std::string_view text, bool finished, std::span<const Tool> tools) {
  SpanParser::Calls read;
  for (text = trim(text.substr(std::min(text.find_first_of("{["), text.size()))); !text.empty();) {
    const std::optional<LeadingJson> value = leading_json(text, finished);
    if (const auto usual = read_usual_call(value ? std::string_view(value->json) : text, tools)) {
      read.calls.push_back(*usual);
    } else if (const auto json = value ? try_parse_json(value->json) : std::nullopt) {
      for (const Json& call : json->is_array() ? json->items() : std::vector{*json}) add_call(call, tools, read.calls);
    }
    if (!value) break;
    text.remove_prefix(std::min(text.find_first_not_of("}],` \t\r\n", value->length), text.size()));
    if (!text.starts_with('{')) read.rest = std::exchange(text, "");
  }
  return read;
}

grammar::Term call_inside(const Tool& tool, TurnTerms& turn) {
  grammar::Terms& terms = turn.terms();
  const grammar::Term space = turn.schemas().space();
  const auto word = [&](std::string_view text) { return terms.sequence({terms.literal(text), space}); };
  grammar::Term arguments = turn.arguments(tool);
  if (!turn.has_token(kCall))
    arguments = terms.without(arguments, {std::string(kCall.spelling), std::string(kCallEnd.spelling)});
  return terms.sequence(
      {word(json_string(tool.name)), word(","), word("\"arguments\""), word(":"), arguments, space, word("}")});
}

class Format final : public ChatFormat {
 public:
  explicit Format(std::string_view chat_template) : dialect_(Dialect::of_template(chat_template)) {}

  std::vector<Marker> markers() const override { return {kStart, kThink, kThinkEnd, kCall, kCallEnd}; }
  std::vector<Marker> stops() const override { return {kEnd, kEndOfText}; }
  std::vector<Marker> call_markers() const override { return {kCall, kCallEnd}; }
  std::optional<Marker> reasoning_end() const override { return kThinkEnd; }

  Prompt render(const Conversation& conversation) const override { return chatml::render(conversation, dialect_); }

  uint32_t turn(const Conversation& conversation, TurnTerms& turn) const override {
    grammar::Terms& terms = turn.terms();
    const grammar::Term space = turn.schemas().space();
    SpanTurn span{kThink, kThinkEnd, kCall, kCallEnd, {kCall, kCallEnd}, start_of(conversation), [&](const Tool& tool) {
                    return call_inside(tool, turn);
                  }};
    span.call_opening =
        terms.sequence({space, terms.literal("{"), space, terms.literal("\"name\""), space, terms.literal(":"), space});
    return span.term(conversation, turn);
  }

  std::unique_ptr<Parser> make_parser(const Conversation& conversation, ParserOptions options,
                                      OnEvent on_event) const override {
    options.inside_reasoning = options.inside_reasoning || start_of(conversation) == SpanTurn::Start::inside_reasoning;
    const std::span<const Tool> tools = conversation.tools;
    return std::make_unique<SpanParser>(
        SpanParser::Dialect{kThink,
                            kThinkEnd,
                            kCall,
                            kCallEnd,
                            {},
                            [tools](std::string_view text, bool finished) { return read_calls(text, finished, tools); },
                            tools.empty() || conversation.response_format ? "" : "{\"name\"",
                            tools},
        options, std::move(on_event));
  }

 private:
  SpanTurn::Start start_of(const Conversation& conversation) const {
    if (dialect_.reasons && conversation.skips_reasoning()) return SpanTurn::Start::after_reasoning;
    return dialect_.opens_reasoning ? SpanTurn::Start::inside_reasoning : SpanTurn::Start::may_reason;
  }

  Dialect dialect_;
};

}  // namespace

std::unique_ptr<ChatFormat> make_format(std::string_view chat_template) {
  return std::make_unique<Format>(chat_template);
}

}  // namespace tetrad::chatml
