#include "cli/answer_printer.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "base/text.h"
#include "cli/output.h"

namespace tetrad::cli {
namespace {

std::string json_of(const ToolCall& call) {
  // In valid JSON these can only be white space.
  std::string arguments = call.arguments;
  std::ranges::replace_if(
      arguments, [](char c) { return c == '\n' || c == '\r'; }, ' ');
  return fmt::format(R"({{"name": {}, "arguments": {}}})", json_string(call.name), arguments);
}

}  // namespace

void AnswerPrinter::print(const Event& event) {
  if (part_ != event.kind || event.kind == Event::Kind::tool_call) finish();
  part_ = event.kind;
  write(event.kind == Event::Kind::tool_call ? json_of(event.call) : event.text);
}

void AnswerPrinter::finish() {
  if (part_) write("\n");
  part_.reset();
}

void AnswerPrinter::write(std::string_view text) const {
  if (part_ != Event::Kind::reasoning) return cli::print(text);
  write_stream(stderr, "the standard error",
               isatty(STDERR_FILENO) != 0 ? "\x1b[2m" + printable(text) + "\x1b[0m" : text);
}

std::string json_members(const Message& message) {
  std::string calls;
  for (const ToolCall& call : message.tool_calls) calls += (calls.empty() ? "" : ", ") + json_of(call);
  return fmt::format(R"("reasoning": {}, "content": {}, "tool_calls": [{}])", json_string(message.reasoning),
                     json_string(message.content), calls);
}

}  // namespace tetrad::cli
