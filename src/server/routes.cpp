#include "server/routes.h"

#include "base/text.h"

namespace tetrad::server {
namespace {

constexpr int kClientLeft = 499;

const Api& api_of(const Request& request) {
  for (const Api* api : {&anthropic_api(), &ollama_api(), &triton_api()}) {
    if (request.path.starts_with(api->prefix)) return *api;
  }
  return openai_api();
}

std::optional<std::string> tail_of(std::string_view path, std::string_view pattern) {
  const size_t star = pattern.find('*');
  if (star == std::string_view::npos) return path == pattern ? std::optional("") : std::nullopt;
  const size_t fixed = pattern.size() - 1;
  if (path.size() <= fixed || !path.starts_with(pattern.substr(0, star)) || !path.ends_with(pattern.substr(star + 1)))
    return std::nullopt;
  return std::string(path.substr(star, path.size() - fixed));
}

// By any method.
std::vector<Destination> destinations_of(const Request& request) {
  std::vector<Destination> destinations;
  for (const Route& route : api_of(request).routes) {
    // Many clients are given an address without OpenAI's /v1.
    for (const std::string& path : {request.path, "/v1" + request.path}) {
      if (const std::optional<std::string> tail = tail_of(path, route.path)) destinations.push_back({&route, *tail});
    }
  }
  return destinations;
}

// "GET, DELETE"
std::string methods_of(const Request& request) {
  std::string methods;
  for (const auto& [route, tail] : destinations_of(request)) {
    if (!contains(methods, route->method)) methods.append(methods.empty() ? "" : ", ").append(route->method);
  }
  return methods;
}

}  // namespace

Destination find_route(const Request& request) {
  const std::string method = request.method == "HEAD" ? "GET" : request.method;
  for (const Destination& destination : destinations_of(request)) {
    if (destination.route->method == method) return destination;
  }
  const std::string methods = methods_of(request);
  if (methods.empty()) throw ApiError(404, fmt::format("there is no route {}", quote(request.path)), "unknown_url");
  throw ApiError(405, fmt::format("{} takes {}, not {}", quote(request.path), methods, quote(request.method)));
}

Response error_response(const Request& request, const ApiError& error) {
  Response response{.status = error.status, .body = api_of(request).error_body(error).text()};
  if (error.status == 429 || error.status == 503) response.headers.emplace_back("Retry-After", "2");
  if (error.status == 405) response.headers.emplace_back("Allow", methods_of(request));
  if (error.status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  return response;
}

Handled dispatch(Service& service, const Request& request, Exchange& exchange, size_t key, Headers headers) {
  const auto [route, tail] = find_route(request);
  Call call(service, request, exchange, tail, key, std::move(headers));
  try {
    route->handle(call);
  } catch (const ClientGone&) {
    call.note_failure({kClientLeft, "the client left"});
  } catch (const std::exception& thrown) {
    const ApiError error = ApiError::of(thrown);
    const Api& api = api_of(request);
    call.note_failure(error);
    call.is_streaming() ? call.send(api.error_body(error), api.error_event)
                        : call.reply(error_response(request, error));
  }
  return {call.status(), call.summary()};
}

}  // namespace tetrad::server
