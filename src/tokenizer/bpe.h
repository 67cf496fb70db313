#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tokenizer/vocabulary.h"

namespace tetrad {

// Byte-pair encoding of one piece, in O(n log n).
class Bpe {
 public:
  // Keeps views of the vocabulary's tokens, and nothing of its merges.
  explicit Bpe(const Vocabulary& vocabulary);

  void encode(std::string_view piece, std::vector<Token>& out) const;

 private:
  struct Merge {
    Token left;
    Token right;
    uint32_t rank;
    Token result;
  };
  const Merge* find_merge(Token left, Token right) const;

  std::unordered_map<std::string_view, Token> ids_;
  std::array<std::optional<Token>, 256> byte_tokens_;
  std::vector<Merge> merges_;          // by left and then right token
  std::vector<uint32_t> first_merge_;  // for each left token, and one past the last
  bool whole_pieces_;
};

}  // namespace tetrad
