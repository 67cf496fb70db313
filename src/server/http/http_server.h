#pragma once

#include <cstdint>
#include <memory>

#include "server/http/http.h"

namespace tetrad::server {

struct HttpOptions {
  std::string host;
  uint16_t port = 0;
  size_t max_connections = 0;
  double timeout_seconds = 0;
};

// HTTP/1.0 and 1.1. One thread does all reading and writing, so a slow client holds only its buffers.
class HttpServer {
 public:
  // Listens and serves from now on. Throws if it cannot.
  HttpServer(const HttpOptions& options, Handler& handler);
  // Drops every connection.
  ~HttpServer();

  // "http://127.0.0.1:8080"
  std::string url() const;

  // From now on SIGTERM or SIGINT stops new requests, and a second one drops those that are running.
  void stop_on_signals();
  // Returns when it has stopped and every request has ended.
  void wait();

 private:
  class Listener;
  class Connection;
  std::unique_ptr<Listener> listener_;
};

}  // namespace tetrad::server
