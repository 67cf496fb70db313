#include "grammar/schema.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "grammar/overlap.h"

namespace tetrad::grammar {
namespace {

// Bounds the time that unions and references can multiply, over all the schemas of a turn.
constexpr size_t kMaxSteps = 2'000'000;
constexpr size_t kBytesPerStep = 32;
constexpr size_t kTypeNames = 7;

// 0 for a name that is none of JSON Schema's.
unsigned types_named(const Json& name) {
  static const std::map<std::string, unsigned> kTypes = {
      {"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger}, {"number", kInteger | kFraction},
      {"string", kString}, {"array", kArray},     {"object", kObject}};
  const auto found = kTypes.find(lower_case(name.string()));
  return found == kTypes.end() ? 0 : found->second;
}

std::vector<Json> as_list(const Json& value) { return value.is_array() ? value.items() : std::vector{value}; }

void check_alternatives(const std::vector<Shape>& shapes, const Json& place) {
  if (shapes.size() > kMaxAlternatives)
    fail("{} has more than the limit of {} alternatives; simplify it", place.where(), kMaxAlternatives);
}

// Undoes the escapes of a URI fragment, and then those of a JSON pointer.
std::string unescape(std::string_view segment) {
  std::string name;
  for (size_t at = 0; at < segment.size(); ++at) {
    uint8_t byte = 0;
    const std::string_view next = segment.substr(at + 1, 2);
    if (segment[at] == '%' && next.size() == 2 &&
        std::from_chars(next.begin(), next.end(), byte, 16).ptr == next.end()) {
      name += static_cast<char>(byte);
      at += 2;
    } else if (segment[at] == '~' && !next.empty()) {
      name += segment[++at] == '1' ? '/' : '~';
    } else {
      name += segment[at];
    }
  }
  return name;
}

}  // namespace

unsigned type_of(const Json& value) {
  switch (value.kind()) {
    case Json::Kind::null: return kNull;
    case Json::Kind::boolean: return kBoolean;
    case Json::Kind::number: return value.number() == std::floor(value.number()) ? kInteger : kFraction;
    case Json::Kind::string: return kString;
    case Json::Kind::array: return kArray;
    case Json::Kind::object: return kObject;
  }
  return 0;
}

void check_size(const Json& document) {
  if (document.dump().size() > kMaxSchemaBytes)
    fail("{} is larger than the limit of {}; shorten it", document.where(), format_bytes(kMaxSchemaBytes));
}

std::string canonical(const Json& value) {
  std::vector<std::string> parts;
  if (value.is_array()) {
    for (const Json& item : value.items()) parts.push_back(canonical(item));
  } else if (value.is_object()) {
    for (const auto& [key, member] : value.members()) parts.push_back(json_string(key) + ":" + canonical(member));
    std::ranges::sort(parts);
  } else {
    const std::string text = value.dump();
    return value.kind() == Json::Kind::number && text.ends_with(".0") ? text.substr(0, text.size() - 2) : text;
  }
  std::string text = value.is_array() ? "[" : "{";
  for (const std::string& part : parts) text += part + ",";
  return text + ")";
}

std::vector<Json> Shape::all(std::string_view keyword) const {
  std::vector<Json> values;
  for (const Json& part : parts) {
    if (Json value = part[keyword]; value.present()) values.push_back(std::move(value));
  }
  return values;
}

unsigned Shape::types() const {
  unsigned types = kAllTypes;
  for (const Json& part : parts) {
    if (!part["type"].present()) continue;
    unsigned own = part["nullable"].boolean_or(false) ? kNull : 0U;  // OpenAPI's way, which tool definitions use
    for (const Json& name : as_list(part["type"])) own |= types_named(name) == 0 ? kAllTypes : types_named(name);
    types &= own;
  }
  return types;
}

unsigned Shape::value_types() const {
  const std::optional<std::vector<Json>> values = listed_values();
  unsigned listed = values ? 0U : kAllTypes;
  for (const Json& value : values.value_or(std::vector<Json>())) listed |= type_of(value);
  return types() & listed;
}

std::optional<std::vector<Json>> Shape::listed_values() const {
  std::optional<std::vector<Json>> values;
  const auto narrow = [&](const std::vector<Json>& allowed) {
    if (!values) values = allowed;
    std::set<std::string> texts;
    for (const Json& value : allowed) texts.insert(canonical(value));
    std::erase_if(*values, [&](const Json& value) { return !texts.contains(canonical(value)); });
  };
  for (const Json& part : parts) {
    if (part["enum"].present()) narrow(part["enum"].items());
    if (part.has("const")) narrow({part["const"]});
  }
  return values;
}

std::set<std::string> Shape::required() const {
  std::set<std::string> names;
  for (const Json& list : all("required")) {
    if (list.kind() == Json::Kind::boolean) continue;  // draft 3's, on a property itself
    for (const Json& name : list.items()) names.insert(name.string());
  }
  return names;
}

std::vector<std::string> Shape::property_names() const {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const Json& properties : all("properties")) {
    for (const auto& [name, schema] : properties.members()) {
      if (seen.insert(name).second) names.push_back(name);
    }
  }
  std::ranges::copy_if(required(), std::back_inserter(names),
                       [&](const std::string& name) { return !seen.contains(name); });
  return names;
}

Schema Shape::property(const std::optional<std::string>& name) const {
  Schema schema;
  for (const Json& part : parts) {
    if (name && part["properties"][*name].present()) {
      schema.push_back(part["properties"][*name]);
    } else if (part["additionalProperties"].present() && !part["patternProperties"].present()) {
      schema.push_back(part["additionalProperties"]);
    }
  }
  return schema;
}

std::optional<Json> resolve_reference(const Json& root, const std::string& reference) {
  if (reference != "#" && !reference.starts_with("#/")) return std::nullopt;
  Json place = root;
  for (size_t at = 1; at < reference.size();) {
    const size_t end = std::min(reference.find('/', at + 1), reference.size());
    const std::string name = unescape(std::string_view(reference).substr(at + 1, end - at - 1));
    size_t index = 0;
    if (place.is_object() && place.has(name)) {
      place = place[name];
    } else if (place.is_array() && std::from_chars(name.data(), name.data() + name.size(), index).ec == std::errc() &&
               index < place.items().size()) {
      place = place.items()[index];
    } else {
      return std::nullopt;
    }
    at = end;
  }
  return place;
}

void SchemaReader::relax(const Json& keyword, std::string_view reason) {
  if (strict_)
    fail("{} {}, so a strict schema cannot have it; remove it, or turn `strict` off", keyword.where(), reason);
  warnings_.insert(fmt::format("{} {}, and is not enforced", keyword.where(), reason));
}

bool SchemaReader::can_write(const Json& value) {
  const auto found = std::ranges::find_if(forbidden_, [&](const auto& text) { return contains(value.dump(), text); });
  if (found == forbidden_.end()) return true;
  warnings_.insert(
      fmt::format("{} holds {}, which this chat format cannot write, and is left out", value.where(), *found));
  return false;
}

void SchemaReader::spend(size_t steps) {
  if ((steps_ += steps) > kMaxSteps) {
    fail("{} has unions or references that take more than the limit of {} steps to follow; simplify them",
         root_.where(), kMaxSteps);
  }
}

void SchemaReader::spend_on_reading(const Shape& shape) {
  size_t size_bytes = 0;
  for (const char* keyword : {"enum", "const", "required", "not", "$ref", "pattern", "propertyNames",
                              "patternProperties", "dependencies", "dependentRequired", "dependentSchemas"}) {
    for (const Json& value : shape.all(keyword)) size_bytes += value.dump().size();
  }
  spend(size_bytes / kBytesPerStep);
}

std::vector<Shape> SchemaReader::shapes(const Schema& schema) {
  std::vector<Shape> shapes = {{}};
  for (const Json& part : schema) shapes = combine(shapes, shapes_of(part, 0), part);
  for (const Shape& shape : shapes) spend_on_reading(shape);
  return shapes;
}

std::vector<Shape> SchemaReader::combine(const std::vector<Shape>& left, const std::vector<Shape>& right,
                                         const Json& place) {
  std::vector<Shape> shapes;
  for (const Shape& a : left) {
    for (const Shape& b : right) {
      spend(1 + a.parts.size() * b.parts.size());
      Shape both = a;
      for (const Json& part : b.parts) {
        if (std::ranges::count(a.parts, part.identity(), &Json::identity) == 0) both.parts.push_back(part);
      }
      if (both.types() != 0) shapes.push_back(std::move(both));
      check_alternatives(shapes, place);
    }
  }
  return shapes;
}

std::vector<Shape> SchemaReader::shapes_of(const Json& schema, size_t depth) {
  spend(1);
  if (depth > kMaxSchemaDepth) {
    fail("{} refers to itself before any value begins, or through more than the limit of {} others; break the chain",
         schema.where(), kMaxSchemaDepth);
  }
  if (schema.kind() == Json::Kind::boolean) return std::vector<Shape>(schema.boolean() ? 1 : 0);
  if (!schema.is_object()) schema.reject("a JSON Schema: an object, true or false");
  spend_on_reading({{schema}});
  if (schema["not"].present() && (schema["not"].dump() == "{}" || schema["not"].dump() == "true")) return {};
  for (const char* keyword : {"not", "if", "$dynamicRef", "$recursiveRef"}) {
    if (schema[keyword].present()) relax(schema[keyword]);
  }
  if (const Json type = schema["type"]; type.present()) {
    const std::vector<Json> names = as_list(type);
    if (names.size() > kTypeNames) type.reject(fmt::format("a list of at most {} types, each named once", kTypeNames));
    if (std::ranges::count(names, 0U, types_named) > 0) relax(type, "names no type of JSON Schema");
  }

  std::vector<Shape> shapes = {{{schema}}};
  if (const Json reference = schema["$ref"]; reference.present()) {
    if (const std::optional<Json> target = resolve_reference(root_, reference.string())) {
      shapes = combine(shapes, shapes_of(*target, depth + 1), reference);
    } else {
      relax(reference, "points to nothing in this schema");
    }
  }
  if (schema["allOf"].present()) {
    for (const Json& part : schema["allOf"].items()) shapes = combine(shapes, shapes_of(part, depth + 1), part);
  }
  for (const Json& branches : {schema["anyOf"], schema["oneOf"]}) {
    if (!branches.present()) continue;
    std::vector<std::vector<Shape>> by_branch;
    std::vector<Shape> all;
    for (const Json& branch : branches.items()) {
      const std::vector<Shape>& own = by_branch.emplace_back(combine(shapes, shapes_of(branch, depth + 1), branch));
      all.insert(all.end(), own.begin(), own.end());
      check_alternatives(all, branches);
    }
    if (branches.identity() == schema["oneOf"].identity() && may_overlap(*this, by_branch))
      relax(branches, "has branches that may overlap, so that exactly one of them holds is not known");
    shapes = std::move(all);
  }
  return shapes;
}

}  // namespace tetrad::grammar
