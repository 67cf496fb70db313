#pragma once

#include <span>
#include <string>

#include "engine/placement.h"

namespace tetrad {

// What one rank would hold, and how it would compute.
struct RankPlan {
  std::string name;
  std::string files;  // a fingerprint, or nothing if the model is only planned
  std::string device;
  std::string arithmetic;
  std::vector<Range> runs;
  size_t chunk = 0;
  MemoryPlan plan;

  static RankPlan of(const Checkpoint& checkpoint, const Placement& placement, const EngineOptions& options);
};

// Throws unless the ranks can work together, and limits each plan to what all of them allow.
void agree(std::span<RankPlan> ranks, const Parallelism& parallel);

}  // namespace tetrad
