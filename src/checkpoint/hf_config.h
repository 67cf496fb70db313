#pragma once

#include <string>

#include "base/file.h"
#include "base/json.h"
#include "checkpoint/config.h"

namespace tetrad {

// `json` is a config.json as transformers 4 or 5 saves it.
ModelConfig parse_hf_config(const Json& json, const std::string& origin);

// From generation_config.json, if the folder has one, and `config`.
GenerationConfig read_hf_generation_config(const fs::path& folder, const Json& config);

// Empty if the folder has none.
std::string read_hf_chat_template(const fs::path& folder);

Json read_model_json(const fs::path& path);

}  // namespace tetrad
