#pragma once

#include "chat/output_reader.h"

namespace tetrad {

// As `parse_output` would, if the output came in pieces of this size.
inline Message parse_in_pieces(const ChatFormat& format, const Conversation& conversation, std::string_view output,
                               size_t size) {
  Message message;
  std::string_view turn = output;
  for (const Marker stop : format.stops()) turn = turn.substr(0, turn.find(stop.spelling));
  const auto end = format.reasoning_end();
  const auto parser = format.make_parser(conversation, {.inside_reasoning = end && contains(turn, end->spelling)},
                                         [&](const Event& event) { append(event, message); });
  SpellingReader reader(format.markers(), format.stops(), *parser);
  Utf8Stream characters;
  for (size_t at = 0; at < output.size(); at += size) reader.push(characters.push(output.substr(at, size)));
  reader.push(characters.finish());
  reader.flush();
  parser->finish();
  return message;
}

inline std::string describe(const Message& message) {
  std::string text = message.reasoning + "|" + message.content;
  for (const ToolCall& call : message.tool_calls) text += "|" + call.name + call.arguments;
  return text;
}

}  // namespace tetrad
