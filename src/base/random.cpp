#include "base/random.h"

#include <fmt/core.h>

#include <random>

namespace tetrad {

uint64_t random_bits() {
  thread_local std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

std::string random_id(std::string_view prefix) {
  return fmt::format("{}{:016x}{:016x}", prefix, random_bits(), random_bits());
}

}  // namespace tetrad
