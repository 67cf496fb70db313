// Steps that are replayed as graphs.

#include <cmath>

#include "gpu_support.h"

namespace tetrad::gpu_tests {
namespace {

using Graphs = OnDevice;

// A step's epsilon tells it from the others. Each comes twice, which makes a graph of it, and the first comes back
// after its graph has been dropped.
TEST_F(Graphs, MoreStepsThanAreKeptEachGiveTheirOwnResults) {
  const auto run = [](Backend& ops) {
    const Tensor x = ops.declare_tensor(1, 32);
    const Tensor inner = ops.declare_tensor(1, 32);
    const Floats* gains = ops.declare_floats(constant_weight(std::vector(32, 1.0F)));
    std::vector<float> identity(32 * 32);
    for (size_t i = 0; i < 32; ++i) identity[i * 32 + i] = 1;
    const Linear* linear = ops.declare_linear({constant_weight(identity, 32), nullptr});
    ops.load({});
    std::vector<float> results;
    for (size_t turn = 0; turn < 2 * 258; ++turn) {
      const size_t step = turn / 2 % 257;
      const RmsNorm norm = {gains, std::pow(1.05F, static_cast<float>(step))};
      ops.write(x, random_floats(32, static_cast<unsigned>(turn)));
      ops.linear(inner, {x, norm}, *linear);
      ops.linear(x, {inner, norm}, *linear);
      std::ranges::copy(ops.read(x), std::back_inserter(results));
    }
    return results;
  };
  expect_within(kProductTolerance, {"graphs", run, 32, {.keep_floats = true}});
}

}  // namespace
}  // namespace tetrad::gpu_tests
