#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "chat/format.h"
#include "checkpoint/checkpoint.h"
#include "engine/generate.h"

namespace tetrad {

// A turn that is ready to be generated. Making one finds every fault in the request.
struct Turn {
  std::vector<Token> prompt;
  GenerationOptions options;
  std::vector<std::string> warnings;  // about schema keywords that are not enforced
};

// A checkpoint's tokenizer, chat format and grammars: all that turns conversations into tokens and tokens into events.
// It needs no weights, and any thread may use it.
class ChatModel {
 public:
  // `format` overrides the one that the checkpoint implies. With neither, only raw prompts work.
  ChatModel(const Checkpoint& checkpoint, const std::optional<std::string>& format);
  ~ChatModel();

  const Tokenizer& tokenizer() const { return tokenizer_; }
  const std::optional<std::string>& format_name() const { return format_name_; }

  // With `enforce`, only a well-formed turn is possible, and the thinking budget is hard.
  Turn prepare(const Conversation& conversation, GenerationOptions options, bool enforce) const;
  Turn prepare_raw(std::string_view prompt, GenerationOptions options) const;

  // `conversation` is the one that the turn was prepared from, or null for a raw turn, whose events are all content.
  Generation answer(Transcript& transcript, const Turn& turn, const Conversation* conversation, const OnEvent& on_event,
                    const OnToken& on_token = {}) const;

 private:
  struct Grammars;
  Grammars& grammars() const;

  std::string origin_;
  size_t vocabulary_;
  Tokenizer tokenizer_;
  std::optional<std::string> format_name_;
  std::unique_ptr<ChatFormat> format_;
  std::vector<Token> stop_tokens_;
  mutable std::once_flag grammars_made_;
  mutable std::unique_ptr<Grammars> grammars_;
};

}  // namespace tetrad
