// Each op of each instruction set against the reference back end, at sizes that fill no tile, strip or page.

#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>

#include "backend/cpu/cpu_backend.h"
#include "backend/reference/reference_backend.h"
#include "base/numbers.h"
#include "checkpoint/synthetic.h"
#include "support.h"

namespace tetrad {
namespace {

using Scenario = std::function<std::vector<float>(Backend&)>;
constexpr BackendOptions kOptions = {.threads = 3, .max_tokens = 300};

// Random MXFP4 where there are experts, and otherwise Q8_0, or float32 if the columns are not whole blocks.
LinearWeights random_linear(const std::string& name, TensorShape shape) {
  const Checkpoint checkpoint = synthetic_checkpoint({});
  return {checkpoint.tensors->take(name, shape), checkpoint.tensors->take(name + ".bias", {shape.experts, shape.rows})};
}

RmsNorm random_norm(Backend& ops, size_t size) {
  return {ops.declare_floats(constant_weight(random_floats(size, 7))), 1e-5F};
}

std::vector<float> read(Backend& ops, Tensor tensor) {
  const std::span<const float> values = ops.read(tensor);
  return {values.begin(), values.end()};
}

class Ops : public testing::TestWithParam<const cpu::Kernels*> {
 protected:
  // The largest error of a row, relative to that row's size.
  static double error_of(const Scenario& scenario, size_t columns) {
    const std::vector<float> expected = scenario(*make_reference_backend(kOptions));
    const std::vector<float> actual = scenario(*make_cpu_backend(kOptions, *GetParam()));
    double worst = expected.empty() || expected.size() != actual.size() ? INFINITY : 0;
    for (size_t row = 0; row < expected.size(); row += columns) {
      double error = 0;
      double size = 0;
      for (size_t i = row; i < row + columns; ++i) {
        error += std::pow(actual[i] - expected[i], 2);
        size += std::pow(expected[i], 2);
      }
      worst = std::isfinite(error) ? std::max(worst, std::sqrt(error / size)) : INFINITY;
    }
    return worst;
  }
};

// Rounding normal values to 8 bits in blocks of 32 errs by about 0.006 of their size, and to 16 bits by 0.00002.
constexpr double kEightBits = 0.006;
constexpr double kSixteenBits = 0.00002;
// An MLP rounds its activations twice, and the first error passes through both halves of the gate.
constexpr double kMlpGrowth = 4;

TEST_P(Ops, LinearKeepsStoredEightBitWeightsExact) {
  for (const size_t tokens : {1, 2, 3, 4, 5, 7, 131}) {
    const Scenario scenario = [&](Backend& ops) {
      const Tensor x = ops.declare_tensor(tokens, 1120);
      const Tensor out = ops.declare_tensor(tokens, 77);
      const RmsNorm norm = random_norm(ops, 1120);
      const Linear* linear = ops.declare_linear(random_linear("w", {.rows = 77, .columns = 1120}));
      ops.load({});
      ops.write(x, random_floats(tokens * 1120, 1));
      ops.linear(out, {x, norm}, *linear);
      return read(ops, out);
    };
    EXPECT_LT(error_of(scenario, 77), 3 * kSixteenBits) << tokens << " tokens";
  }
}

TEST_P(Ops, LinearAddTakesColumnsThatAreNotWholeBlocks) {
  const Scenario scenario = [](Backend& ops) {
    const Tensor in = ops.declare_tensor(9, 45);
    const Tensor x = ops.declare_tensor(9, 130);
    const Linear* linear = ops.declare_linear(random_linear("w", {.rows = 130, .columns = 45}));
    ops.load({});
    ops.write(in, random_floats(size_t{9} * 45, 1));
    ops.write(x, random_floats(size_t{9} * 130, 2));
    ops.linear_add(x, in, *linear);
    return read(ops, x);
  };
  EXPECT_LT(error_of(scenario, 130), kEightBits);
}

TEST_P(Ops, MlpMatchesAtAnySize) {
  for (const size_t inner : {50, 96}) {
    const Scenario scenario = [&](Backend& ops) {
      const Tensor x = ops.declare_tensor(6, 96);
      const RmsNorm norm = random_norm(ops, 96);
      const Mlp* mlp = ops.declare_mlp(
          {random_linear("a", {.rows = 2 * inner, .columns = 96}), random_linear("b", {.rows = 96, .columns = inner})});
      ops.load({});
      ops.write(x, random_floats(size_t{6} * 96, 1, 0.01F));
      ops.mlp_add(x, norm, *mlp);
      return read(ops, x);
    };
    EXPECT_LT(error_of(scenario, 96), inner == 96 ? kMlpGrowth * kSixteenBits : kEightBits);
  }
}

TEST_P(Ops, ExpertsMatchUnderSkewedRoutingWithBothClampsAtWork) {
  for (const size_t tokens : {1, 3, 14, 290}) {
    const Scenario scenario = [&](Backend& ops) {
      const Tensor x = ops.declare_tensor(tokens, 160);
      const RmsNorm norm = random_norm(ops, 160);
      const Router router = {ops.declare_floats(constant_weight(random_floats(size_t{5} * 160, 2, 0.1F), 160)),
                             ops.declare_floats(constant_weight({3, 0, 0, -50, 0}))};
      Routes* routes = ops.declare_routes(2);
      const Mlp* experts = ops.declare_mlp(
          {random_linear("a", {5, 192, 160}), random_linear("b", {5, 160, 96}), {1.702F, 0.8F, 1}, 5, 2});
      ops.load({});
      ops.write(x, random_floats(tokens * 160, 1, 0.01F));
      ops.route(*routes, {x, norm}, router);
      ops.experts_add(x, norm, *routes, *experts);
      return read(ops, x);
    };
    EXPECT_LT(error_of(scenario, 160), kMlpGrowth * kEightBits) << tokens << " tokens";
  }
}

// Two sequences whose pages lie out of order: one long prompt, and one that goes on after a first step.
std::vector<float> attend(Backend& ops, const AttentionShape& shape, bool extras) {
  const size_t size = shape.head_dim;
  const Tensor qkv = ops.declare_tensor(200, (shape.heads + 2 * shape.kv_heads) * size);
  const Tensor out = ops.declare_tensor(200, shape.heads * size);
  const Tensor rotations = ops.declare_tensor(200, size);
  const Rope rope = {ops.declare_floats(constant_weight(random_floats(size / 2, 3))), 1.2F};
  const Floats* sinks = extras ? ops.declare_floats(constant_weight(random_floats(shape.heads, 4, 3))) : nullptr;
  const HeadNorms norms = extras ? HeadNorms{random_norm(ops, size), random_norm(ops, size)} : HeadNorms{};
  KvLayer* kv = ops.declare_kv_layer(shape);
  Batch* batch = ops.declare_batch();
  ops.load({8, 8});
  const std::vector<PageId> pages = {6, 1, 4, 7, 0, 3, 5, 2};
  for (const std::vector<Span>& spans :
       {std::vector<Span>{{0, 70, 0, {0, 0}}}, {{0, 1, 70, {0, 0}}, {1, 149, 0, {3, 3}}}}) {
    const size_t rows = spans.back().first_row + spans.back().count;
    ops.write(*batch, {std::vector<Token>(rows), 0, spans, pages});
    ops.write(qkv, random_floats(rows * qkv.columns, static_cast<unsigned>(rows)));
    ops.rotations(rotations.first(rows), rope, *batch);
    ops.rotate_and_store(qkv.first(rows), *kv, rotations, norms, *batch);
    ops.attention(out.first(rows), qkv, *kv, sinks, *batch);
  }
  return read(ops, out.first(150));
}

TEST_P(Ops, AttentionMatchesForEveryKindOfHead) {
  for (const AttentionShape shape :
       {AttentionShape{16, 2, 64, 0}, {8, 1, 64, 37}, {10, 1, 128, 0}, {3, 3, 22, 1}, {7, 1, 80, 64}}) {
    for (const bool extras : {false, true}) {
      // Keys and values are rounded to 11 bits, and the softmax magnifies the keys' share several times.
      EXPECT_LT(error_of([&](Backend& ops) { return attend(ops, shape, extras); }, shape.heads * shape.head_dim), 0.003)
          << shape.heads << " heads of " << shape.head_dim << ", window " << shape.window << ", extras " << extras;
    }
  }
}

// The largest weights against the largest activations: the 16-bit sums wrap on the way, and must still end exact.
TEST_P(Ops, Mxfp4SumsDoNotOverflow) {
  for (const int code : {0x77, 0xff}) {
    for (const float value : {127.0F, -127.0F}) {
      std::array<cpu::Mxfp4Tile, cpu::kStripPanels> strip{};
      for (cpu::Mxfp4Tile& tile : strip) {
        std::memset(tile.codes, code, sizeof tile.codes);
        std::memset(tile.exponents, 128, sizeof tile.exponents);
      }
      cpu::Block8 block{};
      GetParam()->mxfp4.quantize(std::vector(kBlockColumns, value).data(), kBlockColumns,
                                 reinterpret_cast<std::byte*>(&block));
      for (const size_t tokens : {1, 9}) {
        const std::vector inputs(tokens, reinterpret_cast<const std::byte*>(&block));
        float sums[9][cpu::kStripRows] = {};
        GetParam()->mxfp4.multiply({reinterpret_cast<const std::byte*>(strip.data()), 1, inputs.data(), tokens, sums});
        EXPECT_THAT(sums[tokens - 1], testing::Each(32 * (code == 0x77 ? 12 : -12) * value));
      }
    }
  }
}

TEST_P(Ops, SwigluSurvivesExtremeGates) {
  std::array<float, cpu::kStripRows> in{};
  for (size_t i = 0; i < kBlockColumns; ++i) {
    in[2 * i] = std::ldexp(i % 2 == 0 ? 1.3F : -1.3F, static_cast<int>(i) - 10);
    in[2 * i + 1] = 2;
  }
  std::array<float, kBlockColumns> out{};
  GetParam()->swiglu(in.data(), {}, out.data());
  for (size_t i = 0; i < kBlockColumns; ++i) {
    const double expected = 2 * in[2 * i] / (1 + std::exp(-static_cast<double>(in[2 * i])));
    EXPECT_NEAR(out[i], expected, 4e-6 * std::abs(expected) + 1e-15) << in[2 * i];
  }
}

INSTANTIATE_TEST_SUITE_P(EverySet, Ops, testing::ValuesIn(cpu::supported_kernels()),
                         [](const auto& set) { return std::string(set.param->name); });

}  // namespace
}  // namespace tetrad
