#pragma once

#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"

namespace tetrad {

// A checkpoint of seeded random weights that needs no file. Experts are MXFP4, and other matrices 8-bit.
Checkpoint synthetic_checkpoint(const ModelConfig& config);

// The shapes of a published model, by one of `synthetic_names`.
ModelConfig synthetic_config(const std::string& name);
std::vector<std::string> synthetic_names();

}  // namespace tetrad
