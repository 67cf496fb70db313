#pragma once

#include <optional>
#include <string>

#include "chat/format.h"

namespace tetrad::cli {

// Streams a turn to the user: the answer to stdout and the reasoning to stderr, dimmed on a terminal. Each part ends
// with one newline.
class AnswerPrinter {
 public:
  // Unless `verbatim`, the blank lines that a model writes round each part are dropped.
  explicit AnswerPrinter(bool verbatim) : verbatim_(verbatim) {}

  void print(const Event& event);
  void finish();

 private:
  void write(std::string_view text) const;

  bool verbatim_;
  std::optional<Event::Kind> part_;
  std::string held_newlines_;
};

}  // namespace tetrad::cli
