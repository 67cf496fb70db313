#pragma once

#include "server/http/http.h"
#include "server/options.h"

// Who may use the server. A request that may not is refused with an ApiError.
namespace tetrad::server {

// Throws if the options would open the server to a network without saying so.
void check_access(const ServerOptions& options);

// Against DNS rebinding, and against pages of other sites.
void check_host_and_origin(const Request& request, const ServerOptions& options);
// Those that let an allowed site's page read the response.
Headers cors_headers(const Request& request, const ServerOptions& options);

// Which of the keys the request has; 0 for a server without keys.
size_t authenticate(const Request& request, const ServerOptions& options);

}  // namespace tetrad::server
