#pragma once

#include <optional>
#include <string>

#include "chat/events.h"

namespace tetrad::cli {

// Streams a turn to the user: the answer and calls to stdout, and the reasoning to stderr, dimmed on a terminal.
// Each part ends with a newline, and a call is one line of JSON.
class AnswerPrinter {
 public:
  void print(const Event& event);
  void finish();

 private:
  void write(std::string_view text) const;

  std::optional<Event::Kind> part_;
};

// `"reasoning": "", "content": "", "tool_calls": [{"name": "", "arguments": {}}]`
std::string json_members(const Message& message);

}  // namespace tetrad::cli
