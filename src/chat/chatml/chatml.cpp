#include "chat/chatml/chatml.h"

#include "base/text.h"
#include "chat/think_parser.h"

namespace tetrad::chatml {
namespace {

// The system turn that SmolLM2's and Qwen2.5's templates spell out for a conversation without one.
std::string default_system(std::string_view chat_template) {
  constexpr std::string_view kOpening = "<|im_start|>system";
  for (size_t at = 0; (at = chat_template.find(kOpening, at)) != std::string_view::npos;) {
    at += kOpening.size();
    const size_t end = chat_template.find_first_of("<'\"{", at);
    if (end == std::string_view::npos || !chat_template.substr(end).starts_with(kEnd.spelling)) continue;
    const std::string_view text = chat_template.substr(at, end - at);
    return std::string(trim(text.substr(text.starts_with("\\n") ? 2 : 0)));
  }
  return "";
}

class Format final : public ChatFormat {
 public:
  explicit Format(std::string_view chat_template)
      : default_system_(default_system(chat_template)),
        opens_thinking_(contains(chat_template, R"(assistant\n<think>\n')")) {}

  std::vector<Marker> markers() const override { return {kStart, kEnd, kEndOfText, kThink, kThinkEnd}; }
  std::vector<Marker> stops() const override { return {kEnd, kEndOfText}; }

  Prompt render(const Conversation& conversation) const override {
    Prompt prompt;
    if (!default_system_.empty() && conversation.messages.front().role != Role::system) {
      prompt << kStart << "system\n" << default_system_ << kEnd << "\n";
    }
    for (const Message& message : conversation.messages) {
      const char* role = message.role == Role::system ? "system\n"
                         : message.role == Role::user ? "user\n"
                                                      : "assistant\n";
      prompt << kStart << role << message.content << kEnd << "\n";
    }
    prompt << kStart << "assistant\n";
    if (opens_thinking_) prompt << kThink << "\n";
    return prompt;
  }

  std::unique_ptr<Parser> make_parser(OnEvent on_event) const override {
    return std::make_unique<ThinkParser>(kThink, kThinkEnd, opens_thinking_, std::move(on_event));
  }

 private:
  std::string default_system_;
  bool opens_thinking_;
};

}  // namespace

std::unique_ptr<ChatFormat> make_format(std::string_view chat_template) {
  return std::make_unique<Format>(chat_template);
}

}  // namespace tetrad::chatml
