#include "chat/seed_oss/seed_oss.h"

#include "base/text.h"
#include "chat/think_parser.h"

namespace tetrad::seed_oss {
namespace {

class Format final : public ChatFormat {
 public:
  std::vector<Marker> markers() const override { return {kBegin, kEnd, kThink, kThinkEnd}; }
  std::vector<Marker> stops() const override { return {kEnd}; }

  Prompt render(const Conversation& conversation) const override {
    Prompt prompt;
    for (const Message& message : conversation.messages) {
      if (message.role != Role::assistant) {
        prompt << kBegin << (message.role == Role::system ? "system\n" : "user\n") << message.content << kEnd;
        continue;
      }
      prompt << kBegin << "assistant";
      if (!trim(message.reasoning).empty()) prompt << "\n" << kThink << trim(message.reasoning) << kThinkEnd;
      prompt << "\n" << trim(message.content) << kEnd;
    }
    prompt << kBegin << "assistant\n";
    return prompt;
  }

  std::unique_ptr<Parser> make_parser(OnEvent on_event) const override {
    return std::make_unique<ThinkParser>(kThink, kThinkEnd, false, std::move(on_event));
  }
};

}  // namespace

std::unique_ptr<ChatFormat> make_format(std::string_view) { return std::make_unique<Format>(); }

}  // namespace tetrad::seed_oss
