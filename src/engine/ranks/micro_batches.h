#pragma once

#include <vector>

#include "backend/batch.h"

namespace tetrad {

// The number that gets a step through a pipeline soonest. A pass over the weights costs as much as `pass_tokens` more
// tokens would.
size_t best_micro_batches(size_t tokens, size_t stages, size_t rounds, size_t pass_tokens);

// Steps of nearly equal size that, run in turn, do what this one does. Their outputs, one after the other, are its own.
std::vector<BatchLayout> cut_into_micro_batches(const BatchLayout& step, size_t count);

}  // namespace tetrad
