#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tetrad {

// A read-only place in a JSON document. A value of the wrong kind throws an error that names the document and the
// path to it. A missing member and a null are alike: not `present`.
class Json {
 public:
  static constexpr size_t kMaxDepth = 128;

  Json();
  static Json parse(std::string_view text, std::string origin);

  bool present() const;
  bool is_string() const;
  bool is_array() const;

  Json operator[](std::string_view key) const;
  bool has(std::string_view key) const;  // true for an explicit null too
  std::vector<Json> items() const;
  std::vector<std::pair<std::string, Json>> members() const;

  const std::string& string() const;
  bool boolean() const;
  double number() const;
  uint64_t integer(uint64_t least, uint64_t most) const;

  // This value if present, and otherwise the other.
  Json otherwise(const Json& other) const { return present() ? *this : other; }
  std::string string_or(std::string_view fallback) const { return present() ? string() : std::string(fallback); }
  bool boolean_or(bool fallback) const { return present() ? boolean() : fallback; }
  double number_or(double fallback) const { return present() ? number() : fallback; }

  // Throws "<origin>: <path> is <value>, but must be <expectation>".
  [[noreturn]] void reject(std::string_view expectation) const;

 private:
  struct Document;
  Json(std::shared_ptr<const Document> document, const nlohmann::json* value, std::string path);
  Json member(std::string_view key, const nlohmann::json* value) const;

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_ = nullptr;
  std::string path_;
};

// `text` as a JSON string in ASCII, quotes included.
std::string json_string(std::string_view text);

}  // namespace tetrad
