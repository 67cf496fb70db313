#include "chat/token_reader.h"

namespace tetrad {

std::vector<Token> tokens_of(std::span<const Marker> markers, const Tokenizer& tokenizer) {
  std::vector<Token> tokens;
  for (const Marker marker : markers) {
    if (const auto token = tokenizer.find_added(marker.spelling)) tokens.push_back(*token);
  }
  return tokens;
}

TokenReader::TokenReader(const Tokenizer& tokenizer, std::span<const Marker> markers, Parser& parser)
    : tokenizer_(tokenizer), parser_(parser) {
  for (const Marker marker : markers) {
    if (const auto token = tokenizer.find_added(marker.spelling)) markers_.emplace(*token, marker);
  }
}

void TokenReader::push(Token token) {
  if (const auto found = markers_.find(token); found != markers_.end()) {
    parser_.text(characters_.finish());
    parser_.marker(found->second);
  } else if (tokenizer_.kind(token) != Vocabulary::Kind::control) {
    parser_.text(characters_.push(tokenizer_.bytes(token)));
  }
}

void TokenReader::finish() {
  parser_.text(characters_.finish());
  parser_.finish();
}

}  // namespace tetrad
