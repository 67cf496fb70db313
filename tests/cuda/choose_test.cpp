// The kernels that choose tokens against the engine's sampler.

#include <cmath>

#include "base/numbers.h"
#include "checkpoint/synthetic.h"
#include "engine/sampler.h"
#include "gpu_support.h"

namespace tetrad::gpu_tests {
namespace {

constexpr size_t kRows = 6;

class Choosing : public OnDevice {
 protected:
  void load(size_t vocabulary) {
    ops = backend({});
    logits = ops->declare_tensor(kRows, vocabulary);
    ops->declare_head(constant_weight(std::vector<float>(vocabulary), 1));
    ops->load({});
  }

  // Each row has its own seed.
  void expect_the_samplers_tokens(const std::vector<float>& values, SamplingOptions options,
                                  const std::vector<uint32_t>& allowed = {}) {
    const std::vector<Token> tokens = random_tokens(300, 1, 200);
    const History history = {tokens, 100};
    std::vector<Choice> choices;
    std::vector<Token> expected;
    for (size_t row = 1; row < kRows; ++row) {
      options.seed = ++seed;
      Sampler sampler(options);
      choices.push_back(sampler.choice(history));
      choices.back().allowed = allowed;
      expected.push_back(
          sampler.sample(std::span(values).subspan(row * logits.columns, logits.columns), history, allowed));
    }
    ops->write(logits, values);
    std::vector<Token> actual;
    for (const Chosen& chosen : ops->choose(logits, 1, choices))
      actual.push_back(chosen.fault == Chosen::Fault::none ? chosen.token : -1);
    EXPECT_EQ(actual, expected) << "up to seed " << seed;
  }

  std::unique_ptr<Backend> ops;
  Tensor logits;
  uint64_t seed = 0;
};

const SamplingOptions kOptions[] = {
    {.temperature = 0},
    {},
    {.temperature = 1e-40},
    {.temperature = 5, .top_k = 1},
    {.temperature = 5, .top_k = 40},
    {.temperature = 0.01, .top_k = 40},
    {.temperature = 2, .top_p = 0.5},
    {.top_p = 1e-9},
    {.temperature = 5, .top_k = 300, .top_p = 0.2},
    {.temperature = 3, .top_k = 1'000'000, .min_p = 0.2},
    {.logit_bias = {{3, 12}, {150, -INFINITY}, {4098, 13}},
     .repetition_penalty = 1.3,
     .presence_penalty = -2,
     .frequency_penalty = -2},
    {.repetition_penalty = 0.3, .frequency_penalty = 1, .temperature = 0},
};

TEST_F(Choosing, GivesTheSamplersTokens) {
  load(is_emulated() ? 4100 : 201'088);
  std::vector<uint32_t> allowed(ceil_div(logits.columns, 32));
  for (size_t i = 0; i < allowed.size(); ++i) allowed[i] = static_cast<uint32_t>(mix_bits(i) & mix_bits(~i));
  for (const SamplingOptions& options : kOptions) {
    SCOPED_TRACE(testing::Message() << "options " << &options - kOptions);
    const std::vector<float> values = random_floats(kRows * logits.columns, static_cast<unsigned>(seed), 3);
    expect_the_samplers_tokens(values, options);
    expect_the_samplers_tokens(values, options, allowed);
  }
}

TEST_F(Choosing, TiesGoToTheLowestToken) {
  load(4100);
  std::vector<float> values = random_floats(kRows * logits.columns, 1);
  for (float& value : values) value = std::min(std::round(value), 1.0F);
  for (const SamplingOptions& options : kOptions) expect_the_samplers_tokens(values, options);
}

TEST_F(Choosing, TakesMoreAdjustmentsThanItHadRoomFor) {
  load(9000);
  SamplingOptions options;
  for (Token token = 0; token < 9000; ++token) options.logit_bias[token] = token % 7;
  expect_the_samplers_tokens(random_floats(kRows * logits.columns, 1), options);
}

TEST_F(Choosing, RefusesAVocabularyThatItsKeysCannotNumber) {
  const auto declare = [&](size_t vocabulary) {
    ops = backend({});
    ops->declare_tensor(1, vocabulary);
    ops->declare_head(synthetic_checkpoint({}).tensors->take("head", {0, vocabulary, 32}));
  };
  EXPECT_NO_THROW(declare((1 << 24) - 1));
  EXPECT_THAT([&] { declare(1 << 24); }, fails_with("vocabularies of under 16777216 tokens"));
}

TEST_F(Choosing, ReportsFaultsByRow) {
  load(4100);
  std::vector<float> values(kRows * logits.columns);
  values[4099] = NAN;
  values[4100 + 17] = -INFINITY;
  ops->write(logits, values);
  std::vector<Choice> choices(4, {.top_k = 3});
  choices[1].allowed.assign(129, 1);
  choices[2].allowed.assign(129, 0);
  std::vector<Chosen::Fault> faults;
  for (const Chosen& chosen : ops->choose(logits, 0, choices)) faults.push_back(chosen.fault);
  using enum Chosen::Fault;
  EXPECT_THAT(faults, testing::ElementsAre(not_finite, not_finite, all_banned, none));
}

}  // namespace
}  // namespace tetrad::gpu_tests
