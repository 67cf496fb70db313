#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "grammar/terms.h"

namespace tetrad::grammar {

// A set of Unicode scalar values.
class CharacterSet {
 public:
  using Ranges = std::vector<std::pair<char32_t, char32_t>>;

  CharacterSet() = default;
  explicit CharacterSet(Ranges ranges);
  static CharacterSet of(std::u32string_view characters);
  static CharacterSet all() { return CharacterSet({{0, 0x10FFFF}}); }
  // What any JSON string, and any `.` in a pattern, can hold unescaped, less '<'. Most tokens are made of these.
  static const CharacterSet& plain();

  const Ranges& ranges() const { return ranges_; }
  bool contains(char32_t character) const;
  CharacterSet operator|(const CharacterSet& other) const;
  CharacterSet operator~() const;
  CharacterSet operator&(const CharacterSet& other) const { return ~(~*this | ~other); }

 private:
  Ranges ranges_;  // sorted, apart, and without surrogates
};

enum class Encoding {
  raw,   // UTF-8
  json,  // the inside of a JSON string, with every escape
};

// Makes terms for text in one encoding.
class TextTerms {
 public:
  TextTerms(Terms& terms, Encoding encoding) : terms_(terms), encoding_(encoding) {}

  Terms& terms() const { return terms_; }
  Term character(const CharacterSet& set);
  Term any_character() { return character(CharacterSet::all()); }

  // Exactly one of these texts. ASCII that needs no escape has none.
  Term any_of(const std::vector<std::string>& texts);
  // Any text of the characters in `set` but these.
  Term none_of(const std::vector<std::string>& texts, const CharacterSet& set);

 private:
  Term exactly(char32_t character);
  Term utf8(const CharacterSet& set);
  Term escapes(const CharacterSet& set);
  Term any_of(std::span<const std::u32string> sorted, size_t depth);
  Term none_of(std::span<const std::u32string> sorted, size_t depth, const CharacterSet& set);

  Terms& terms_;
  Encoding encoding_;
  std::map<CharacterSet::Ranges, Term> characters_;
};

// `text` is valid UTF-8.
std::u32string decode_utf8(std::string_view text);

}  // namespace tetrad::grammar
