#include "backend/cuda/profile.h"

namespace tetrad::cuda {

Profile::~Profile() {
  for (CUevent event : events_) driver().cuEventDestroy(event);
}

void Profile::mark(CUstream stream, const std::string& kernel, const KernelCost& cost) {
  if (marks_.size() == events_.size()) {
    CUevent event = nullptr;
    check(driver().cuEventCreate(&event, CU_EVENT_DEFAULT), "timing a kernel");
    events_.push_back(event);
  }
  check(driver().cuEventRecord(events_[marks_.size()], stream), "timing a kernel");
  marks_.push_back(kernel.empty() ? kNoEntry : times_.note(kernel, cost));
}

void Profile::collect() {
  for (size_t i = 1; i < marks_.size(); ++i) {
    if (marks_[i] == kNoEntry) continue;
    float milliseconds = 0;
    check(driver().cuEventElapsedTime(&milliseconds, events_[i - 1], events_[i]), "timing a kernel");
    times_.add_seconds(marks_[i], milliseconds / 1e3);
  }
  marks_.clear();
}

}  // namespace tetrad::cuda
