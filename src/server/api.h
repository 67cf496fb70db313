#pragma once

#include "server/call.h"

namespace tetrad::server {

struct Route {
  std::string_view method;
  std::string_view path;  // a * in it stands for any text, which becomes the call's tail
  void (*handle)(Call&);
};

// A family of routes that share the shape of their errors.
struct Api {
  std::string_view prefix;
  std::vector<Route> routes;  // the first that fits counts
  JsonValue (*error_body)(const ApiError&);
  std::string_view error_event;  // its name in a stream, if it has one
};

// The shape of Ollama's and Triton's errors.
inline JsonValue plain_error(const ApiError& error) { return JsonObject{{"error", error.what()}}; }

const Api& anthropic_api();
const Api& ollama_api();
const Api& triton_api();
// It has no prefix, and so takes every other path.
const Api& openai_api();

}  // namespace tetrad::server
