#pragma once

#include <string>

#include "engine/engine.h"

namespace tetrad {

// Finds a model and opens it. One that has to be downloaded is refused before its weights are, if it could not run
// with these options.
Checkpoint open_model(const std::string& model, const EngineOptions& options);

}  // namespace tetrad
