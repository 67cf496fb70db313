#pragma once

#include <string>
#include <vector>

#include "backend/backend.h"
#include "base/json_writer.h"

// Where a back end's time went, the slowest op first.
namespace tetrad::cli {

std::string profile_table(std::string_view phase, std::vector<OpTime> ops);
JsonArray profile_json(std::vector<OpTime> ops);

}  // namespace tetrad::cli
