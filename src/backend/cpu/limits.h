#pragma once

#include <span>

#include "backend/cpu/kernels.h"
#include "base/thread_pool.h"

// The ceilings of the hardware, on all of a pool's threads. Each is the best of several tries.
namespace tetrad::cpu {

double products_per_second(PeakKernel kernel, ThreadPool& pool);

double read_bytes_per_second(std::span<const std::byte> memory, ThreadPool& pool);

}  // namespace tetrad::cpu
