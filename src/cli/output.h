#pragma once

#include <string_view>

#include "backend/backend.h"
#include "base/json.h"

namespace tetrad::cli {

// A JSON file, or pipe, that a flag names.
Json read_json_argument(const std::string& path);

// Writes to stdout at once, and throws if that fails. A terminal gets no control characters, so that a model cannot
// send it commands.
void print(std::string_view text);

// Under --verbose, logs where the back end's time has gone since the last call.
void log_profile(Backend& backend, std::string_view phase);

}  // namespace tetrad::cli
