#pragma once

#include <memory>

#include "backend/ranks.h"

namespace tetrad {

// Joins the ranks that a launcher has started, once in a process. If one of them is then silent for as long as rank 0
// says here, the job ends. Throws if the build has no MPI.
std::unique_ptr<Ranks> join_ranks(double timeout_seconds);

}  // namespace tetrad
