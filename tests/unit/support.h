#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "base/error.h"
#include "base/token.h"

namespace tetrad {

// Matches a function that throws an Error whose message has this in it.
inline auto fails_with(const std::string& part) { return testing::ThrowsMessage<Error>(testing::HasSubstr(part)); }

inline std::vector<float> random_floats(size_t count, unsigned seed, float deviation = 1) {
  std::mt19937 generator(seed);
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = normal(generator);
  return values;
}

inline std::vector<Token> random_tokens(size_t count, unsigned seed, size_t vocabulary) {
  std::mt19937 generator(seed);
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = static_cast<Token>(generator() % vocabulary);
  return tokens;
}

}  // namespace tetrad
