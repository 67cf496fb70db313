#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "chat/conversation.h"

namespace tetrad {

// A piece of the assistant's turn. A call comes whole, once its arguments are complete.
struct Event {
  enum class Kind { reasoning, content, tool_call };
  Kind kind;
  std::string text;
  ToolCall call;
};

using OnEvent = std::function<void(const Event&)>;

void append(const Event& event, Message& message);

// What parsers send events through. It drops the blank lines before each field and the white space after it, so that
// streamed pieces add up to a tidy whole.
class EventWriter {
 public:
  explicit EventWriter(OnEvent on_event) : on_event_(std::move(on_event)) {}

  void text(Event::Kind kind, std::string_view text);
  // The field's next text starts another message, which a newline joins to the one before.
  void next_message(Event::Kind kind);
  void call(ToolCall call) const { on_event_({Event::Kind::tool_call, "", std::move(call)}); }

  bool has_text(Event::Kind kind) const { return fields_[static_cast<size_t>(kind)].started; }

 private:
  struct Field {
    bool started = false;
    bool joining = false;
    std::string held;  // white space that counts only if more text follows
  };
  OnEvent on_event_;
  std::array<Field, 2> fields_;
};

}  // namespace tetrad
