#pragma once

#include <cstdint>

namespace tetrad {

using Token = int32_t;

}  // namespace tetrad
