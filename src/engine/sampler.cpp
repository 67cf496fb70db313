#include "engine/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>
#include <unordered_map>

#include "base/error.h"
#include "base/numbers.h"
#include "grammar/token_index.h"

namespace tetrad {
namespace {

// The noise lies between -3.6 and 36.8, so a token this far behind the leader cannot win, and adds nothing to a sum.
constexpr float kHopeless = -41;

constexpr auto kMoreLikely = [](const auto& a, const auto& b) {
  return a.score != b.score ? a.score > b.score : a.token < b.token;
};

// Floats of one sign order as their bits do, which vectorises where a float maximum does not.
float highest_of(std::span<const float> values) {
  const auto flip_negative = [](int32_t bits) { return bits ^ ((bits >> 31) & 0x7fffffff); };
  int32_t highest = INT32_MIN;
  for (const float value : values) highest = std::max(highest, flip_negative(std::bit_cast<int32_t>(value)));
  return std::bit_cast<float>(flip_negative(highest));
}

float saturate(double value) { return static_cast<float>(std::clamp(value, -1e30, 1e30)); }

}  // namespace

void check_finite(std::span<const float> logits) {
  int32_t largest = 0;
  for (const float logit : logits) largest = std::max(largest, std::bit_cast<int32_t>(logit) & 0x7fffffff);
  if (largest < 0x7f800000) return;
  fail("the model gave a logit that is not a finite number; its weights are probably damaged, so download them again");
}

SamplingOptions SamplingOptions::defaults(const GenerationConfig& config) {
  SamplingOptions options;
  options.temperature = config.temperature.value_or(options.temperature);
  options.top_k = config.top_k.value_or(options.top_k);
  options.top_p = config.top_p.value_or(options.top_p);
  options.min_p = config.min_p.value_or(options.min_p);
  options.repetition_penalty = config.repetition_penalty.value_or(options.repetition_penalty);
  return options;
}

void SamplingOptions::check(size_t vocabulary) const {
  const auto within = [](std::string_view name, double value, double least, double most) {
    if (!(value >= least && value <= most)) fail("{} is {}, but must be from {} to {}", name, value, least, most);
  };
  within("the temperature", temperature, 0, 100);
  within("top-p", top_p, 0, 1);
  within("min-p", min_p, 0, 1);
  within("the repetition penalty", repetition_penalty, 0.01, 100);
  within("the presence penalty", presence_penalty, -100, 100);
  within("the frequency penalty", frequency_penalty, -100, 100);
  for (const auto& [token, bias] : logit_bias) {
    within("a token id in the logit bias", token, 0, static_cast<double>(vocabulary - 1));
    within("a logit bias", bias, -INFINITY, 1e6);
  }
}

Token Sampler::sample(std::span<const float> logits, History history, std::span<const uint32_t> allowed) {
  check_finite(logits);
  logits_.assign(logits.begin(), logits.end());
  adjust(history);
  for (size_t token = 0; !allowed.empty() && token < logits_.size(); ++token) {
    if (!grammar::allows(allowed, static_cast<Token>(token))) logits_[token] = -INFINITY;
  }
  const float highest = highest_of(logits_);
  if (std::isinf(highest)) fail("the logit bias bans every token that is possible here; allow at least one");
  if (options_.temperature == 0) return static_cast<Token>(std::ranges::find(logits_, highest) - logits_.begin());

  const float inverse = saturate(1 / options_.temperature);
  candidates_.resize(logits_.size());
  size_t count = 0;
  for (size_t token = 0; token < logits_.size(); ++token) {
    candidates_[count] = {static_cast<Token>(token), (logits_[token] - highest) * inverse};
    count += candidates_[count].score > kHopeless ? 1 : 0;
  }
  candidates_.resize(count);
  truncate();
  return draw(history.tokens.size());
}

void Sampler::adjust(History history) {
  for (const auto& [token, bias] : options_.logit_bias) logits_[static_cast<size_t>(token)] += static_cast<float>(bias);
  if (options_.repetition_penalty == 1 && options_.presence_penalty == 0 && options_.frequency_penalty == 0) return;
  std::unordered_map<Token, size_t> generated;  // with 0 for the prompt's tokens
  for (size_t i = 0; i < history.tokens.size(); ++i) generated[history.tokens[i]] += i >= history.prompt_size ? 1 : 0;
  for (const auto& [token, count] : generated) {
    float& logit = logits_[static_cast<size_t>(token)];
    if (std::isinf(logit)) continue;
    const double penalty =
        count == 0 ? 0 : options_.presence_penalty + options_.frequency_penalty * static_cast<double>(count);
    logit = saturate((logit > 0 ? logit / options_.repetition_penalty : logit * options_.repetition_penalty) - penalty);
  }
}

void Sampler::truncate() {
  if (options_.top_k > 0 && options_.top_k < candidates_.size()) {
    std::ranges::nth_element(candidates_, candidates_.begin() + static_cast<ptrdiff_t>(options_.top_k), kMoreLikely);
    candidates_.resize(options_.top_k);
  }
  if (options_.top_p < 1) keep_nucleus();
  if (options_.min_p > 0) {
    const double least = std::log(options_.min_p);
    std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.score < least; });
  }
}

// The fewest tokens whose probabilities reach top-p. A histogram of the scores finds roughly where they end, so that
// only the tokens near that point are sorted.
void Sampler::keep_nucleus() {
  constexpr float kBinsPerUnit = 16;
  const auto bin_of = [](const Candidate& candidate) { return static_cast<size_t>(-candidate.score * kBinsPerUnit); };
  std::vector<double> masses(bin_of({0, kHopeless}) + 1);
  for (const Candidate& candidate : candidates_) masses[bin_of(candidate)] += std::exp(candidate.score);
  double missing = options_.top_p * std::accumulate(masses.begin(), masses.end(), 0.0);
  size_t last_bin = 0;
  for (; last_bin + 1 < masses.size() && masses[last_bin] < missing; ++last_bin) missing -= masses[last_bin];

  std::erase_if(candidates_, [&](const Candidate& candidate) { return bin_of(candidate) > last_bin; });
  auto end = std::partition(candidates_.begin(), candidates_.end(),
                            [&](const Candidate& candidate) { return bin_of(candidate) < last_bin; });
  std::sort(end, candidates_.end(), kMoreLikely);
  while (end != candidates_.end() && (missing > 0 || end == candidates_.begin())) missing -= std::exp((end++)->score);
  candidates_.erase(end, candidates_.end());
}

Token Sampler::draw(size_t position) const {
  const uint64_t key = mix_bits(mix_bits(options_.seed) ^ position);
  struct {
    Token token = 0;
    double score = -INFINITY;
  } best, next;
  for (const Candidate& candidate : candidates_) {
    const uint64_t bits = mix_bits(key + static_cast<uint64_t>(candidate.token));
    // The noise is -log(-log(1 - u)), which is at most -log(u). That spares nearly every token both logarithms.
    if (candidate.score + (std::countl_zero(bits) + 1) * std::numbers::ln2 < best.score) continue;
    const double uniform = (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52;
    next = {candidate.token, candidate.score - std::log(-std::log1p(-uniform))};
    if (kMoreLikely(next, best)) best = next;
  }
  return best.token;
}

Logprobs compute_logprobs(std::span<const float> logits, Token chosen, size_t top_count) {
  const float highest = highest_of(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - highest);
  const double log_total = highest + std::log(sum);
  const auto logit_of = [&](Token token) { return logits[static_cast<size_t>(token)]; };

  std::vector<Token> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  const auto end = order.begin() + static_cast<ptrdiff_t>(std::min(top_count, order.size()));
  std::partial_sort(order.begin(), end, order.end(),
                    [&](Token a, Token b) { return logit_of(a) != logit_of(b) ? logit_of(a) > logit_of(b) : a < b; });
  Logprobs logprobs{logit_of(chosen) - log_total, {}};
  for (auto token = order.begin(); token != end; ++token)
    logprobs.top.push_back({*token, logit_of(*token) - log_total});
  return logprobs;
}

}  // namespace tetrad
