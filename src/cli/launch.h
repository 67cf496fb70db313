#pragma once

#include <functional>

#include "engine/ranks/follower.h"

namespace tetrad::cli {

// Whether mpirun, or a launcher like it, has started this process.
bool is_launched();

// Runs a command that may have been started on several ranks. Rank 0 runs it, with `options` pointing to the ranks.
// The others follow it, each on the checkpoint that `open` gives it.
void run_on_ranks(EngineOptions& options, const OpenCheckpoint& open, const std::function<void()>& command);

}  // namespace tetrad::cli
