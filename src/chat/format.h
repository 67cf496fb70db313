#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/conversation.h"
#include "chat/prompt.h"

namespace tetrad {

struct Event {
  enum class Kind { reasoning, content };
  Kind kind;
  std::string text;
};

using OnEvent = std::function<void(const Event&)>;

// Reads one turn of a model's output, in pieces of any size.
class Parser {
 public:
  virtual ~Parser() = default;

  virtual void text(std::string_view text) = 0;
  virtual void marker(Marker marker) = 0;
  virtual void finish() {}
};

class ChatFormat {
 public:
  virtual ~ChatFormat() = default;

  // The markers that the parser acts on, and those of them that end a turn.
  virtual std::vector<Marker> markers() const = 0;
  virtual std::vector<Marker> stops() const = 0;

  // Ends where the assistant's next turn begins.
  virtual Prompt render(const Conversation& conversation) const = 0;
  virtual std::unique_ptr<Parser> make_parser(OnEvent on_event) const = 0;
};

}  // namespace tetrad
