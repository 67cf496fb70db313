#include "failing_allocations.h"

#include <algorithm>
#include <cstdlib>
#include <new>

namespace tetrad {
namespace {

thread_local FailingAllocations* failing = nullptr;

}  // namespace

FailingAllocations::FailingAllocations(size_t successes, size_t failures) : successes_(successes), failures_(failures) {
  failing = this;
}

FailingAllocations::~FailingAllocations() { failing = nullptr; }

bool FailingAllocations::refuses() {
  if (successes_ > 0) {
    --successes_;
    return false;
  }
  if (failures_ == 0) return false;
  --failures_;
  has_failed_ = true;
  return true;
}

}  // namespace tetrad

// A sanitizer has its own of each form, so all that meet in one `delete` are replaced together.
void* operator new(size_t size_bytes, const std::nothrow_t& /*tag*/) noexcept {
  if (tetrad::failing != nullptr && tetrad::failing->refuses()) return nullptr;
  return std::malloc(std::max<size_t>(size_bytes, 1));
}

void* operator new(size_t size_bytes) {
  void* memory = operator new(size_bytes, std::nothrow);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size_bytes*/) noexcept { std::free(memory); }
