#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"

namespace tetrad {

// Limits on a config, far above any published model. They keep every product of sizes within 64 bits.
constexpr size_t kMaxLayers = 1024;
constexpr size_t kMaxExperts = 1024;
constexpr size_t kMaxHeads = 1024;
constexpr size_t kMaxHeadDim = 512;
constexpr size_t kMaxWidth = size_t{1} << 20;
constexpr size_t kMaxVocabulary = size_t{1} << 22;
constexpr size_t kMaxContext = size_t{1} << 24;

enum class Family { gpt_oss, dense };

struct RopeConfig {
  enum class Scaling { none, linear, yarn, llama3 };

  double theta = 10'000;
  Scaling scaling = Scaling::none;
  double factor = 1;
  size_t original_context = 0;
  // YaRN
  double beta_fast = 32;
  double beta_slow = 1;
  bool truncate = true;  // round the ends of the ramp outwards
  double magnitude = 1;  // multiplies cos and sin
  // Llama 3
  double low_frequency_factor = 1;
  double high_frequency_factor = 4;
  std::vector<float> divisors;  // one per frequency: how GGUF stores Llama 3's scaling
};

// YaRN's magnitude for a scaling factor.
double yarn_magnitude(double factor, double weight = 1);

struct ModelConfig {
  std::string architecture;  // transformers' `model_type`
  Family family = Family::dense;
  size_t layers = 0;
  size_t hidden = 0;
  size_t intermediate = 0;  // of one expert, where there are experts
  size_t heads = 0;
  size_t kv_heads = 0;
  size_t head_dim = 0;  // 0 until `finish` means hidden / heads
  size_t vocabulary = 0;
  size_t context = 0;
  double norm_epsilon = 1e-6;
  RopeConfig rope;
  size_t window = 0;          // keys that a query sees in a sliding layer, its own included
  std::vector<bool> sliding;  // per layer; until `finish`, empty means the architecture's pattern
  bool qkv_bias = false;
  bool out_bias = false;
  bool mlp_bias = false;
  bool qk_norm = false;
  bool tied_head = false;
  size_t experts = 0;
  size_t experts_per_token = 0;
  double swiglu_limit = 0;

  size_t window_of(size_t layer) const { return sliding[layer] ? window : 0; }

  // Fills in what follows from the rest, and throws if the values do not fit together.
  void finish(std::string_view origin);
};

// What an architecture implies where its files are silent. Throws for an architecture that tetrad does not run.
ModelConfig architecture_defaults(std::string_view architecture, std::string_view origin);

// The sampling settings and stop tokens that come with a checkpoint.
struct GenerationConfig {
  std::optional<double> temperature;
  std::optional<size_t> top_k;
  std::optional<double> top_p;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
  std::vector<Token> stop_tokens;
};

}  // namespace tetrad
