#pragma once

#include <optional>
#include <string>

#include "grammar/characters.h"

namespace tetrad::grammar {

constexpr size_t kMaxPatternBytes = 4096;

struct Pattern {
  Term term = kNever;
  std::string obstacle;  // if not empty, what keeps the pattern from being enforced
};

// The texts in which an ECMAScript regular expression finds a match. Nothing backtracks.
Pattern compile_pattern(std::string_view pattern, TextTerms& text);

// The pattern of a JSON Schema `format`, if it is one that is enforced.
std::optional<std::string> pattern_of_format(const std::string& format);

}  // namespace tetrad::grammar
