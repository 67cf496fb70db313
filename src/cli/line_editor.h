#pragma once

#include <memory>
#include <optional>
#include <string>

namespace tetrad::cli {

// Reads messages from a terminal, with line editing and a history of this chat.
class LineEditor {
 public:
  LineEditor();
  ~LineEditor();

  // A line that ends in a backslash goes on, and so does text between triple quotes. Ctrl-C drops what has been typed
  // and gives an empty message. Nothing means the end of the input.
  std::optional<std::string> read_message(const std::string& prompt);

 private:
  struct Library;
  std::unique_ptr<Library> library_;
};

}  // namespace tetrad::cli
