#pragma once

#include <concepts>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace tetrad {

class JsonObject;

// A value as JSON text on one line, by any reader's idea of a line. It converts from whatever it can hold.
class JsonValue {
 public:
  JsonValue(std::nullptr_t = nullptr) : text_("null") {}
  JsonValue(std::string_view text);
  JsonValue(const std::string& text) : JsonValue(std::string_view(text)) {}
  JsonValue(const char* text) : JsonValue(std::string_view(text)) {}
  JsonValue(bool value) : text_(value ? "true" : "false") {}
  JsonValue(double value);
  template <std::integral T>
  JsonValue(T value) : text_(std::to_string(value)) {}
  template <class T>
  JsonValue(const std::optional<T>& value) : JsonValue(value ? JsonValue(*value) : JsonValue()) {}
  JsonValue(const Json& value) : JsonValue(verbatim(value.dump())) {}
  JsonValue(const std::vector<JsonValue>& items);
  JsonValue(const JsonObject& object);

  // `json` must be valid.
  static JsonValue verbatim(std::string_view json);

  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

using JsonArray = std::vector<JsonValue>;

class JsonObject {
 public:
  struct Member {
    std::string_view key;
    JsonValue value;
  };

  JsonObject() = default;
  JsonObject(std::initializer_list<Member> members);

  JsonObject& add(std::string_view key, const JsonValue& value);
  JsonObject& add(const JsonObject& others);

  std::string text() const { return "{" + members_ + "}"; }

 private:
  std::string members_;
};

}  // namespace tetrad
