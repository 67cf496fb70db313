#pragma once

#include <memory>

#include "backend/backend.h"

namespace tetrad {

// Plain float32 on the stored weights: the judge of every other back end. It reads each matrix from its file whenever
// it needs it, so it runs any model in little memory, slowly.
std::unique_ptr<Backend> make_reference_backend(const BackendOptions& options);

}  // namespace tetrad
