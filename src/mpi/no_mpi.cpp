#include "base/error.h"
#include "mpi/mpi_ranks.h"

namespace tetrad {

std::unique_ptr<Ranks> join_ranks(double /*timeout_seconds*/) {
  fail("this build of tetrad has no MPI; build it with `make ALL=1`");
}

}  // namespace tetrad
