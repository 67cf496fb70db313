#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tetrad {

// From the system's source, so that nobody can guess them.
uint64_t random_bits();
// The prefix, and 128 random bits in hexadecimal.
std::string random_id(std::string_view prefix);

}  // namespace tetrad
