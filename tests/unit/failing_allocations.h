#pragma once

#include <cstddef>

namespace tetrad {

// While one lives, its thread's `new` succeeds so many times, then fails so many times, and then succeeds again.
class FailingAllocations {
 public:
  FailingAllocations(size_t successes, size_t failures);
  FailingAllocations(const FailingAllocations&) = delete;
  FailingAllocations& operator=(const FailingAllocations&) = delete;
  ~FailingAllocations();

  bool has_failed() const { return has_failed_; }
  // Counts an allocation.
  bool refuses();

 private:
  size_t successes_;
  size_t failures_;
  bool has_failed_ = false;
};

}  // namespace tetrad
