#pragma once

#include <memory>

#include "backend/backend.h"
#include "backend/cpu/kernels.h"

namespace tetrad {

// The tuned CPU path: packed weights, integer products, and a float16 KV cache.
std::unique_ptr<Backend> make_cpu_backend(const BackendOptions& options, const cpu::Kernels& kernels);

}  // namespace tetrad
