#include "base/json.h"

#include <nlohmann/json.hpp>

#include <cmath>

#include "base/error.h"
#include "base/text.h"

namespace tetrad {
namespace {

void check_depth(std::string_view text, std::string_view origin) {
  size_t depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      at += c == '\\' ? 1 : 0;
    } else if (c == '[' || c == '{') {
      if (++depth > Json::kMaxDepth) fail("{} is nested deeper than the limit of {} levels", origin, Json::kMaxDepth);
    } else if ((c == ']' || c == '}') && depth > 0) {
      --depth;
    }
  }
}

std::string describe(const nlohmann::json* value) {
  if (value == nullptr) return "missing";
  if (value->is_structured()) return fmt::format("an {}", value->type_name());
  return value->is_string() ? quote(value->get_ref<const std::string&>()) : value->dump();
}

}  // namespace

struct Json::Document {
  nlohmann::json root;
  std::string origin;
};

Json::Json() = default;

Json::Json(std::shared_ptr<const Document> document, const nlohmann::json* value, std::string path)
    : document_(std::move(document)), value_(value), path_(std::move(path)) {}

Json Json::parse(std::string_view text, std::string origin) {
  check_depth(text, origin);
  auto document = std::make_shared<Document>();
  document->origin = std::move(origin);
  try {
    document->root = nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("] ") + 2);
    fail("{} is not valid UTF-8 JSON ({}); correct it or get a fresh copy", document->origin,
         reason.substr(0, reason.find("; last read")));
  }
  return {document, &document->root, ""};
}

bool Json::present() const { return value_ != nullptr && !value_->is_null(); }
bool Json::is_string() const { return present() && value_->is_string(); }
bool Json::is_array() const { return present() && value_->is_array(); }

Json Json::member(std::string_view key, const nlohmann::json* value) const {
  return {document_, value, path_.empty() ? std::string(key) : fmt::format("{}.{}", path_, key)};
}

Json Json::operator[](std::string_view key) const {
  if (!present()) return member(key, nullptr);
  if (!value_->is_object()) reject("an object");
  const auto found = value_->find(std::string(key));
  return member(key, found == value_->end() ? nullptr : &*found);
}

bool Json::has(std::string_view key) const { return (*this)[key].value_ != nullptr; }

std::vector<Json> Json::items() const {
  if (!is_array()) reject("an array");
  std::vector<Json> items;
  for (const auto& item : *value_) items.push_back({document_, &item, fmt::format("{}[{}]", path_, items.size())});
  return items;
}

std::vector<std::pair<std::string, Json>> Json::members() const {
  if (!present() || !value_->is_object()) reject("an object");
  std::vector<std::pair<std::string, Json>> members;
  for (auto at = value_->begin(); at != value_->end(); ++at) members.emplace_back(at.key(), member(at.key(), &*at));
  return members;
}

const std::string& Json::string() const {
  if (!is_string()) reject("a string");
  return value_->get_ref<const std::string&>();
}

bool Json::boolean() const {
  if (!present() || !value_->is_boolean()) reject("true or false");
  return value_->get<bool>();
}

double Json::number() const {
  if (!present() || !value_->is_number()) reject("a number");
  return value_->get<double>();
}

uint64_t Json::integer(uint64_t least, uint64_t most) const {
  // Through double, so that 4096.0 is accepted. That is exact up to 2^53, far past any size or id.
  const double value = present() && value_->is_number() ? value_->get<double>() : -1;
  if (value < static_cast<double>(least) || value > static_cast<double>(most) || value != std::floor(value)) {
    reject(fmt::format("a whole number from {} to {}", least, most));
  }
  return static_cast<uint64_t>(value);
}

void Json::reject(std::string_view expectation) const {
  fail("{}: {} is {}, but must be {}", document_ ? document_->origin : "JSON",
       path_.empty() ? "the document" : quote(path_), describe(value_), expectation);
}

std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

}  // namespace tetrad
