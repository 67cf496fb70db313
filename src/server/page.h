#pragma once

#include "server/http/http.h"

namespace tetrad::server {

// The built-in file that is asked for, if any: `/` for a client that asks for HTML, one under `/web/`, or
// `/openapi.json`. They are the same for everyone, and need no key.
std::optional<Response> page_file(const Request& request);

}  // namespace tetrad::server
