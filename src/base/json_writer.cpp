#include "base/json_writer.h"

#include <fmt/core.h>

#include <cmath>

namespace tetrad {

JsonValue::JsonValue(std::string_view text) : JsonValue(verbatim(json_string(text))) {}

JsonValue::JsonValue(double value) : text_(std::isfinite(value) ? fmt::format("{}", value) : "null") {}

JsonValue::JsonValue(const std::vector<JsonValue>& items) : text_("[") {
  for (const JsonValue& item : items) text_.append(&item == items.data() ? "" : ",").append(item.text_);
  text_ += ']';
}

JsonValue::JsonValue(const JsonObject& object) : text_(object.text()) {}

// In valid JSON a newline can only be white space. Python's line readers also break at three characters that a string
// may hold.
JsonValue JsonValue::verbatim(std::string_view json) {
  JsonValue value;
  value.text_.clear();
  while (!json.empty()) {
    const size_t length = json.starts_with("\xC2\x85")                                           ? 2
                          : json.starts_with("\xE2\x80\xA8") || json.starts_with("\xE2\x80\xA9") ? 3
                                                                                                 : 1;
    if (length > 1) {
      value.text_.append(json_string(json.substr(0, length), true), 1, 6);
    } else {
      value.text_ += json[0] == '\n' || json[0] == '\r' ? ' ' : json[0];
    }
    json.remove_prefix(length);
  }
  return value;
}

JsonObject::JsonObject(std::initializer_list<Member> members) {
  for (const Member& member : members) add(member.key, member.value);
}

JsonObject& JsonObject::add(std::string_view key, const JsonValue& value) {
  members_.append(members_.empty() ? "" : ",").append(JsonValue(key).text()).append(":").append(value.text());
  return *this;
}

JsonObject& JsonObject::add(const JsonObject& others) {
  members_.append(members_.empty() || others.members_.empty() ? "" : ",").append(others.members_);
  return *this;
}

}  // namespace tetrad
