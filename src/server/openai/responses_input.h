#pragma once

#include "server/call.h"

namespace tetrad::server::openai {

// A custom tool takes free text. The model sees a function with one string under this name.
constexpr std::string_view kCustomInput = "input";

// A Responses request as a conversation.
struct ResponsesInput {
  ResponsesInput(Call& call, const Json& request);

  // A tool as the client declared it.
  struct Declared {
    std::string name;
    std::optional<std::string> group;  // its namespace
    bool custom = false;
  };

  Conversation conversation;
  std::vector<Message> history;           // the messages without the instructions
  std::map<std::string, Declared> tools;  // by the names that the model knows
};

}  // namespace tetrad::server::openai
