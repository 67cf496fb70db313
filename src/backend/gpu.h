#pragma once

#include <memory>
#include <string>

#include "backend/backend.h"
#include "base/error.h"

namespace tetrad {

// The device has failed, and nothing that it holds can be trusted. Its back end throws the same from then on, whenever
// it is asked for a result. Calls that only enqueue work never throw it.
class DeviceError : public Error {
 public:
  using Error::Error;
};

// A GPU that has passed its self-check.
class Gpu {
 public:
  virtual ~Gpu() = default;

  virtual std::string name() const = 0;
  // Bytes that no other card has, or none if that is not known.
  virtual std::string identity() const { return {}; }
  virtual size_t free_bytes() const = 0;
  virtual size_t total_bytes() const = 0;
  // Takes no device memory before its `load`, so a plan may try many. It may outlive this object.
  virtual std::unique_ptr<Backend> make_backend(const BackendOptions& options) const = 0;
};

}  // namespace tetrad
