// The order of uploads, dispatches and copies, and commands that are encoded ahead.

#include "gpu_support.h"

namespace tetrad::gpu_tests {
namespace {

class Queue : public OnDevice {
 protected:
  // Adds its input to its output.
  void SetUp() override {
    std::vector<float> identity(kSize * kSize);
    for (size_t i = 0; i < kSize; ++i) identity[i * kSize + i] = 1;
    linear = ops->declare_linear({constant_weight(identity, kSize), nullptr});
    ops->load({});
  }

  void add(float value, size_t times = 1) {
    ops->write(in, std::vector(kSize, value));
    for (size_t i = 0; i < times; ++i) ops->linear_add(out, in, *linear);
  }

  static constexpr size_t kSize = 32;
  std::unique_ptr<Backend> ops = backend({.keep_floats = true});
  Tensor in = ops->declare_tensor(1, kSize);
  Tensor out = ops->declare_tensor(1, kSize);
  const Linear* linear = nullptr;
};

TEST_F(Queue, AWriteComesAfterTheOpsBeforeIt) {
  for (const float value : {1.0F, 10.0F, 100.0F}) add(value);
  EXPECT_THAT(read(*ops, out), testing::Each(111));
}

TEST_F(Queue, StepsThatRepeatAndThenChangeEachRunOnce) {
  float sum = 0;
  float value = 1;
  for (const size_t times : {1, 1, 1, 1, 2, 2, 2, 0, 0, 0, 1}) {
    add(++value, times);
    sum += value * static_cast<float>(times);
    EXPECT_THAT(read(*ops, out), testing::Each(sum));
  }
}

TEST_F(Queue, TakesMoreDispatchesThanOneSubmissionHolds) {
  add(1, 9000);
  EXPECT_THAT(read(*ops, out), testing::Each(9000));
}

TEST_F(Queue, TimesMoreDispatchesThanOneSubmissionHolds) {
  if (!device->adapter().timestamps) GTEST_SKIP() << "the adapter has no timestamps";
  ops->measure_limits();
  add(1, 1100);
  const std::vector<OpTime> times = ops->take_profile();
  const auto product = std::ranges::find(times, "single_bf16 output", &OpTime::name);
  ASSERT_NE(product, times.end());
  EXPECT_EQ(product->calls, 1100U);
  EXPECT_EQ(product->products, 1100 * kSize * kSize);
  EXPECT_GT(product->seconds, 0);
}

using Watchdog = OnDevice;

TEST_F(Watchdog, WorkThatIsCutIntoSubmissionsGivesTheSameBits) {
  const OpCheck check = mlp_check({40, 96, 64, 5, 2});
  const std::vector<float> whole = check.run(*backend(check.options));
  features.submission_products = 1;
  EXPECT_EQ(check.run(*backend(check.options)), whole);
}

TEST(Patience, ADeviceThatTakesTooLongIsLost) {
  const std::shared_ptr<Device> device = open_device();
  Features features = features_for(*device);
  features.patience_seconds = 0;
  EXPECT_THAT([&] { make_backend(device, features, {})->load({}); },
              testing::ThrowsMessage<DeviceError>(testing::HasSubstr("the device was lost")));
}

}  // namespace
}  // namespace tetrad::gpu_tests
