#include "cli/answer_printer.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/file.h"
#include "base/text.h"
#include "cli/output.h"

namespace tetrad::cli {

void AnswerPrinter::print(const Event& event) {
  std::string_view text = event.text;
  if (part_ != event.kind) {
    if (!verbatim_) text.remove_prefix(std::min(text.find_first_not_of('\n'), text.size()));
    if (text.empty()) return;
    finish();
    part_ = event.kind;
  }
  const size_t end = verbatim_ ? text.size() : text.find_last_not_of('\n') + 1;
  if (end > 0) write(std::exchange(held_newlines_, "").append(text.substr(0, end)));
  held_newlines_ += text.substr(end);
}

void AnswerPrinter::finish() {
  if (part_) write("\n");
  part_.reset();
  held_newlines_.clear();
}

// A model must not be able to send commands to a terminal.
void AnswerPrinter::write(std::string_view text) const {
  if (part_ == Event::Kind::content) return cli::print(isatty(STDOUT_FILENO) != 0 ? printable(text) : text);
  write_stream(stderr, "the standard error",
               isatty(STDERR_FILENO) != 0 ? "\x1b[2m" + printable(text) + "\x1b[0m" : text);
}

}  // namespace tetrad::cli
