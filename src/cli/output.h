#pragma once

#include <string_view>

#include "backend/backend.h"

namespace tetrad::cli {

// Writes to stdout at once, and throws if that fails.
void print(std::string_view text);

// Under --verbose, logs where the back end's time has gone since the last call.
void log_profile(Backend& backend, std::string_view phase);

}  // namespace tetrad::cli
