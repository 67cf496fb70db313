#pragma once

#include <memory>

#include "backend/gpu.h"

namespace tetrad::cuda {

// Throws, with the cause and the fix, unless there is a card that passes the self-check.
std::unique_ptr<Gpu> open_gpu(size_t number);

}  // namespace tetrad::cuda
