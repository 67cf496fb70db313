#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/tokenizer.h"

namespace tetrad {

// One of a format's own tokens, by its spelling.
struct Marker {
  std::string_view spelling;

  bool operator==(const Marker&) const = default;
};

// A rendered prompt, with its markers kept apart from its text, so that no text can become one.
class Prompt {
 public:
  Prompt& operator<<(Marker marker);
  Prompt& operator<<(std::string_view text);

  std::string text() const;
  std::vector<Token> tokens(const Tokenizer& tokenizer) const;

 private:
  struct Piece {
    Marker marker;  // empty for the first piece
    std::string text_after;
  };
  std::vector<Piece> pieces_{1};
};

}  // namespace tetrad
