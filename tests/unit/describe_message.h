#pragma once

#include "chat/conversation.h"

namespace tetrad {

inline std::string describe(const Message& message) {
  std::string text = message.reasoning + "|" + message.content;
  for (const ToolCall& call : message.tool_calls) text += "|" + call.name + call.arguments;
  return text;
}

}  // namespace tetrad
