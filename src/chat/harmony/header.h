#pragma once

#include <optional>
#include <string>
#include <vector>

#include "chat/prompt.h"

namespace tetrad::harmony {

// The text of a header, cut at its markers.
struct HeaderPart {
  Marker marker;  // what it follows; kStart for the part that names the role
  std::string text;
};

struct Header {
  bool reasoning = false;
  bool has_channel = false;
  bool from_another = false;  // the model wrote someone else's message
  std::optional<std::string> recipient;
  // What follows the header's words in its last part: the body, if <|message|> is missing.
  std::string rest;
};

Header read_header(const std::vector<HeaderPart>& parts, bool has_message);

}  // namespace tetrad::harmony
