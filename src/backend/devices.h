#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backend/backend.h"

namespace tetrad {

// `device` is one of `device_names`.
std::unique_ptr<Backend> make_backend(const std::string& device, const BackendOptions& options);
std::vector<std::string> device_names();

}  // namespace tetrad
