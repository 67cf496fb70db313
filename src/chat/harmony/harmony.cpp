#include "chat/harmony/harmony.h"

#include <array>
#include <ctime>
#include <utility>

#include "base/text.h"

namespace tetrad::harmony {
namespace {

std::string today() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%d", localtime_r(&now, &local))};
}

class TurnParser final : public Parser {
 public:
  explicit TurnParser(OnEvent on_event) : on_event_(std::move(on_event)) {}

  void text(std::string_view text) override {
    if (text.empty()) return;
    if (kind_) {
      on_event_({*kind_, std::string(text)});
    } else {
      header_ += text;
    }
  }

  void marker(Marker marker) override {
    if (marker == kMessage) {
      kind_ = trim(header_).starts_with("analysis") ? Event::Kind::reasoning : Event::Kind::content;
    } else if (marker == kStart || marker == kChannel || marker == kEnd) {
      kind_.reset();
      header_.clear();
    } else {
      return;
    }
    seen_markup_ = true;
  }

  // Output with no header at all is an answer.
  void finish() override {
    if (!seen_markup_ && !header_.empty()) on_event_({Event::Kind::content, header_});
  }

 private:
  OnEvent on_event_;
  std::optional<Event::Kind> kind_;  // of the body that is being read
  std::string header_;
  bool seen_markup_ = false;
};

class Format final : public ChatFormat {
 public:
  std::vector<Marker> markers() const override {
    return {kStart, kChannel, kConstrain, kMessage, kEnd, kReturn, kCall, kEndOfText};
  }
  std::vector<Marker> stops() const override { return {kReturn, kCall, kEndOfText}; }

  Prompt render(const Conversation& conversation) const override {
    Prompt prompt;
    prompt << kStart << "system" << kMessage << "You are ChatGPT, a large language model trained by OpenAI.\n"
           << "Knowledge cutoff: 2024-06\nCurrent date: " << (conversation.date.empty() ? today() : conversation.date)
           << "\n\nReasoning: medium\n\n"
           << "# Valid channels: analysis, commentary, final. Channel must be included for every message." << kEnd;
    for (const Message& message : conversation.messages) {
      if (message.role == Role::system) {
        prompt << kStart << "developer" << kMessage << "# Instructions\n\n" << message.content << "\n\n" << kEnd;
      } else if (message.role == Role::user) {
        prompt << kStart << "user" << kMessage << message.content << kEnd;
      } else {
        prompt << kStart << "assistant" << kChannel << "final" << kMessage << message.content << kEnd;
      }
    }
    prompt << kStart << "assistant";
    return prompt;
  }

  std::unique_ptr<Parser> make_parser(OnEvent on_event) const override {
    return std::make_unique<TurnParser>(std::move(on_event));
  }
};

}  // namespace

std::unique_ptr<ChatFormat> make_format(std::string_view) { return std::make_unique<Format>(); }

}  // namespace tetrad::harmony
