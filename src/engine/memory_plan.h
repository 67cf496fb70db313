#pragma once

#include <optional>
#include <string>

#include "backend/backend.h"
#include "base/machine.h"

namespace tetrad {

// What is to be held at once.
struct Demand {
  std::string model;  // for messages
  MemoryUse use;
  size_t window = 0;
  size_t max_tokens = 1;
  size_t sequences = 1;
  size_t longest_context = 0;     // that the model allows
  std::optional<size_t> context;  // asked for; otherwise the longest that fits
};

struct MemoryPlan {
  size_t context = 0;
  PerPool<size_t> pages;
  size_t kv_bytes = 0;     // when every sequence is at its longest
  size_t total_bytes = 0;  // with weights, scratch and headroom
};

// Throws, with the numbers and a setting that would fit, if the demand does not.
MemoryPlan plan_memory(const Demand& demand, const MemoryBudget& budget);

}  // namespace tetrad
