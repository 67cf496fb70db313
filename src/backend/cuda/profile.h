#pragma once

#include <string>
#include <vector>

#include "backend/cuda/driver.h"
#include "backend/kernel_times.h"

namespace tetrad::cuda {

// Times launches by events between them.
class Profile {
 public:
  Profile() = default;
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  ~Profile();

  // Marks the stream after a launch, or with no name, after something that is not to be counted.
  void mark(CUstream stream, const std::string& kernel = "", const KernelCost& cost = {});
  bool needs_start() const { return marks_.empty(); }
  // Once the stream is idle.
  void collect();
  KernelTimes& times() { return times_; }

 private:
  static constexpr size_t kNoEntry = SIZE_MAX;

  KernelTimes times_;
  std::vector<CUevent> events_;
  std::vector<size_t> marks_;  // the entry that ends at each event in use
};

}  // namespace tetrad::cuda
