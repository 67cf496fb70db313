#pragma once

#include <string>

#include "base/file.h"

namespace tetrad::hub {

// Brings the files that a repository's model needs, and no others, into the Hugging Face cache.
// Returns the model's folder or GGUF file there.
fs::path pull(const std::string& repository);

}  // namespace tetrad::hub
