#include "chat/prompt.h"

#include "base/error.h"

namespace tetrad {

Prompt& Prompt::operator<<(Marker marker) {
  pieces_.push_back({marker, ""});
  return *this;
}

Prompt& Prompt::operator<<(std::string_view text) {
  pieces_.back().text_after += text;
  return *this;
}

std::string Prompt::text() const {
  std::string text;
  for (const Piece& piece : pieces_) text.append(piece.marker.spelling).append(piece.text_after);
  return text;
}

std::vector<Token> Prompt::tokens(const Tokenizer& tokenizer) const {
  std::vector<Token> tokens;
  for (const auto& [marker, text] : pieces_) {
    if (!marker.spelling.empty()) {
      const std::optional<Token> token = tokenizer.find_added(marker.spelling);
      if (!token)
        fail("the model has no token {}, which this chat format needs; choose another --format, or --raw",
             marker.spelling);
      tokens.push_back(*token);
    }
    const std::vector<Token> encoded = tokenizer.encode(text);
    tokens.insert(tokens.end(), encoded.begin(), encoded.end());
  }
  return tokens;
}

}  // namespace tetrad
