#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"

namespace tetrad::hub {

constexpr long kMaxRedirects = 10;

// A failure that may pass: a lost connection, or a busy server.
class TransientError : public Error {
 public:
  TransientError(const std::string& what_failed, std::string_view fix, int64_t asked_seconds = 0)
      : Error(fmt::format("{}; {}", what_failed, fix)), cause(what_failed), wait_seconds(asked_seconds) {}

  std::string cause;
  int64_t wait_seconds;  // that the server asks for
};

struct HttpRequest {
  std::string url;
  std::optional<std::string> token;  // never sent on to another host
  bool head = false;                 // a HEAD request follows no redirect
  bool answered_before = false;      // the address is right, so a failure to reach it may pass
  uint64_t first_byte = 0;
  std::optional<uint64_t> last_byte;
};

struct HttpResponse {
  long status = 0;
  std::map<std::string, std::string> headers;  // of the last response, by lower-case name
  std::string redirect_url;                    // absolute; empty unless it is a redirect that was not followed
  int64_t retry_after_seconds = 0;

  std::string header(const std::string& name) const { return headers.contains(name) ? headers.at(name) : ""; }
};

// Gets the pieces of the body of a 2xx response. No other body is read.
using OnBody = std::function<void(const HttpResponse&, std::string_view)>;

HttpResponse send(const HttpRequest& request, const OnBody& on_body = {});

// The number that follows the first `prefix` in a header's value.
std::optional<uint64_t> number_after(std::string_view prefix, std::string_view text);

// Percent-encodes all of a path but its slashes.
std::string escape_path(std::string_view path);

}  // namespace tetrad::hub
