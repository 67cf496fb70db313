#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/json.h"

namespace tetrad::grammar {

constexpr size_t kMaxSchemaBytes = size_t{1} << 20;
constexpr size_t kMaxSchemaDepth = 64;
constexpr size_t kMaxAlternatives = 1024;

// JSON's types as bits. A number is an integer or a fraction.
enum Types : unsigned {
  kNull = 1,
  kBoolean = 2,
  kInteger = 4,
  kFraction = 8,
  kString = 16,
  kArray = 32,
  kObject = 64,
  kAllTypes = 127,
};

unsigned type_of(const Json& value);

// Throws if the document is too large for a schema.
void check_size(const Json& document);

// Schemas that a value must satisfy, all of them. None means any value.
using Schema = std::vector<Json>;

// One way to satisfy a schema: objects whose own keywords must all hold. Their $ref, allOf, anyOf and oneOf have
// been followed.
struct Shape {
  std::vector<Json> parts;

  // The values of a keyword, from the parts that have it.
  std::vector<Json> all(std::string_view keyword) const;
  unsigned types() const;
  // The same, less the types that no listed value has.
  unsigned value_types() const;
  // The values that `enum` and `const` leave, if there is either.
  std::optional<std::vector<Json>> listed_values() const;

  // The names under `properties`, and then any other required ones.
  std::vector<std::string> property_names() const;
  std::set<std::string> required() const;
  // What a member with this name must satisfy, or one with a name that is not listed.
  Schema property(const std::optional<std::string>& name) const;
};

// The same text for equal JSON values, and for no others.
std::string canonical(const Json& value);

// The target of a `$ref` within its own document, if it has one.
std::optional<Json> resolve_reference(const Json& root, const std::string& reference);

// Takes a JSON Schema document apart into shapes, and keeps note of what cannot be enforced.
class SchemaReader {
 public:
  // `steps` counts the work done, and may be shared.
  SchemaReader(Json root, bool strict, size_t& steps) : root_(std::move(root)), strict_(strict), steps_(steps) {}

  const Json& root() const { return root_; }
  std::vector<Shape> shapes(const Schema& schema);

  // Adds a warning or, under `strict`, throws. `reason` follows the keyword's name in a sentence.
  void relax(const Json& keyword, std::string_view reason = "is not supported");
  // For a format without escapes: a listed value that holds one of these is left out, with a warning.
  void forbid(std::vector<std::string> texts) { forbidden_ = std::move(texts); }
  bool can_write(const Json& value);
  const std::set<std::string>& warnings() const { return warnings_; }

  // These count work, and throw past its limit. A shape's long keywords are read whole at each use.
  void spend(size_t steps);
  void spend_on_reading(const Shape& shape);

 private:
  std::vector<Shape> shapes_of(const Json& schema, size_t depth);
  std::vector<Shape> combine(const std::vector<Shape>& left, const std::vector<Shape>& right, const Json& place);

  Json root_;
  bool strict_;
  size_t& steps_;
  std::vector<std::string> forbidden_;
  std::set<std::string> warnings_;
};

}  // namespace tetrad::grammar
