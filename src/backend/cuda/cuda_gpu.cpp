#include "backend/cuda/cuda_gpu.h"

#include "backend/cuda/cuda_backend.h"
#include "backend/cuda/self_check.h"
#include "base/log.h"
#include "base/stopwatch.h"

namespace tetrad::cuda {
namespace {

class CudaGpu final : public Gpu {
 public:
  explicit CudaGpu(size_t number) : device_(std::make_shared<Device>(number)) {
    // A model is planned, and loaded again after an unload, on a card that has passed already.
    static const bool warpgroups_pass = check_once();
    features_.warpgroups = features_.warpgroups && warpgroups_pass;
  }

  std::string name() const override { return device_->card().name; }
  std::string identity() const override { return device_->card().uuid; }
  size_t free_bytes() const override { return device_->room().free_bytes; }
  size_t total_bytes() const override { return device_->room().total_bytes; }
  std::unique_ptr<Backend> make_backend(const BackendOptions& options) const override {
    return cuda::make_backend(device_, features_, options);
  }

 private:
  bool check_once() {
    const Stopwatch stopwatch;
    self_check(device_, features_);
    log(LogLevel::debug, "the {} passed the self-check in {:.2f} s", device_->card().name, stopwatch.seconds());
    return features_.warpgroups;
  }

  std::shared_ptr<const Device> device_;
  Features features_ = features_of(device_->card());
};

}  // namespace

std::unique_ptr<Gpu> open_gpu(size_t number) { return std::make_unique<CudaGpu>(number); }

}  // namespace tetrad::cuda
