#pragma once

#include <unordered_map>

#include "base/text.h"
#include "chat/format.h"

namespace tetrad {

// The ids of those of the markers that the model has.
std::vector<Token> tokens_of(std::span<const Marker> markers, const Tokenizer& tokenizer);

// Passes generated tokens to a parser, as markers and as whole characters. Other control tokens are dropped.
class TokenReader {
 public:
  TokenReader(const Tokenizer& tokenizer, std::span<const Marker> markers, Parser& parser);

  void push(Token token);
  void finish();

 private:
  const Tokenizer& tokenizer_;
  Parser& parser_;
  std::unordered_map<Token, Marker> markers_;
  Utf8Stream characters_;
};

}  // namespace tetrad
