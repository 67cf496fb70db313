#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace tetrad {

// A failure that the user can act on. The message names the cause and, where there is one, the fix.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A fault in one field of a document.
class FieldError : public Error {
 public:
  FieldError(const std::string& message, std::string path) : Error(message), field(std::move(path)) {}
  std::string field;
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace tetrad
