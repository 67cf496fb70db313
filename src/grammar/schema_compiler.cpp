#include "grammar/schema_compiler.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "grammar/pattern.h"

namespace tetrad::grammar {
namespace {

// Checking a pattern against a least length takes a search that deep.
constexpr uint32_t kMaxLeastLengthWithPattern = 256;
constexpr double kMaxListedMultiples = 2000;
constexpr size_t kMaxIntersections = 32;

Range count_range(const Shape& shape, std::string_view least, std::string_view most) {
  const auto count = [](const Json& value) {
    if (value.kind() != Json::Kind::number || value.number() < 0 || type_of(value) != kInteger)
      value.reject("a whole number, 0 or more");
    return static_cast<uint32_t>(std::min<double>(value.number(), kUnbounded));
  };
  Range range;
  for (const Json& value : shape.all(least)) range.least = std::max(range.least, count(value));
  for (const Json& value : shape.all(most)) range.most = std::min(range.most, count(value));
  return range;
}

ExactNumber exact_number(const Json& value) {
  const ExactNumber rounded = value.number();
  const std::string text = value.dump();
  if (!rounded.is_small() || text.find_first_of(".e") != std::string::npos) return rounded;
  const bool negative = text.starts_with('-');
  ExactNumber::Whole magnitude = 0;
  for (const char digit : text.substr(negative ? 1 : 0)) magnitude = 10 * magnitude + (digit - '0');
  return ExactNumber::of(negative ? -magnitude : magnitude);
}

// An excluded end becomes the next value inside it: for fractions the next double, since that is how clients read them.
Bounds bounds_of(const Shape& shape, bool fractions) {
  const auto least = [&](std::string_view inclusive, std::string_view exclusive, int sign) {
    const auto signed_number = [&](const Json& value) { return sign > 0 ? exact_number(value) : -exact_number(value); };
    ExactNumber bound = -HUGE_VAL;
    for (const Json& part : shape.parts) {
      const auto above = [&](const Json& value) -> ExactNumber {
        const ExactNumber excluded = signed_number(value);
        return fractions ? std::nextafter(excluded.nearest(), HUGE_VAL) : excluded.next_whole();
      };
      const bool flag = part[exclusive].kind() == Json::Kind::boolean;  // as in draft 4
      if (part[exclusive].present() && !flag) bound = std::max(bound, above(part[exclusive]));
      if (!part[inclusive].present()) continue;
      bound =
          std::max(bound, flag && part[exclusive].boolean() ? above(part[inclusive]) : signed_number(part[inclusive]));
    }
    return bound;
  };
  return {least("minimum", "exclusiveMinimum", 1), -least("maximum", "exclusiveMaximum", -1)};
}

bool is_true(const Json& value) { return value.dump() == "true" || value.dump() == "{}"; }

void relax_all(SchemaReader& reader, const Shape& shape, std::initializer_list<std::string_view> keywords) {
  for (const std::string_view keyword : keywords) {
    for (const Json& value : shape.all(keyword)) {
      if (!is_true(value)) reader.relax(value);
    }
  }
}

}  // namespace

SchemaCompiler::SchemaCompiler(Terms& terms)
    : terms_(terms), json_(terms, Encoding::json), raw_(terms, Encoding::raw), quote_(terms.literal("\"")) {
  // Enough for any pretty printer, and too little for a model to get lost in.
  const Term blank = terms.one_of(" \t");
  const Term newline = terms.choice({terms.literal("\n"), terms.literal("\r\n")});
  space_ =
      terms.sequence({terms.repeat(blank, {0, 4}),
                      terms.optional(terms.sequence({terms.repeat(newline, {1, 2}), terms.repeat(blank, {0, 64})}))});
  comma_ = terms.sequence({terms.literal(","), space_});
}

SchemaReader& SchemaCompiler::read(Json document, bool strict) {
  check_size(document);
  return readers_.emplace_back(std::move(document), strict, steps_);
}

Term SchemaCompiler::value(SchemaReader& reader, const Schema& schema, unsigned types) {
  std::vector<const void*> identities;
  identities.reserve(schema.size());
  for (const Json& part : schema) {
    if (part.kind() == Json::Kind::boolean && !part.boolean()) return kNever;
    identities.push_back(part.identity());
  }
  std::ranges::sort(identities);
  const auto [entry, added] = values_.try_emplace({identities, types});
  if (added) pending_.push_back({&reader, schema, types, entry->second = terms_.declare(), depth_ + 1});
  return entry->second;
}

std::vector<std::string> SchemaCompiler::finish() {
  for (; !pending_.empty(); pending_.pop_front()) {
    const Pending& next = pending_.front();
    const Json& root = next.reader->root();
    depth_ = next.depth;
    if (depth_ > kMaxSchemaDepth)
      fail("{} is nested deeper than the limit of {} values; flatten it", root.where(), kMaxSchemaDepth);
    std::vector<Term> options;
    for (const Shape& shape : next.reader->shapes(next.schema)) {
      options.push_back(shape_value(*next.reader, shape, next.types & shape.types()));
    }
    terms_.define(next.declared, terms_.choice(options));
  }
  if (!terms_.settle(2 * kMaxSchemaDepth))
    fail("a schema requires values nested deeper than the limit of {}; flatten it", kMaxSchemaDepth);
  for (const auto& [term, schema] : required_) {
    if (terms_.shortest(term) == kUnbounded)
      fail("{} allows no value that could be written here; correct the schema", schema.where());
  }
  terms_.seal();
  std::vector<std::string> warnings;
  for (const SchemaReader& reader : readers_)
    warnings.insert(warnings.end(), reader.warnings().begin(), reader.warnings().end());
  return warnings;
}

Term SchemaCompiler::shape_value(SchemaReader& reader, const Shape& shape, unsigned types) {
  std::vector<Term> options;
  if (const auto listed = shape.listed_values()) {
    std::vector<std::string> strings;
    std::vector<std::string> scalars;
    for (const Json& value : allowed_values(reader, shape, *listed, types)) {
      if (value.is_array() || value.is_object()) {
        options.push_back(constant(value));
      } else if (value.is_string()) {
        strings.push_back(value.string());
      } else {
        scalars.insert(scalars.end(), {value.dump(), canonical(value)});
      }
    }
    options.insert(options.end(), {quoted(json_.any_of(strings)), raw_.any_of(scalars)});
    return terms_.choice(options);
  }
  if ((types & kNull) != 0) options.push_back(terms_.literal("null"));
  if ((types & kBoolean) != 0) options.push_back(raw_.any_of({"true", "false"}));
  if ((types & kInteger) != 0) options.push_back(number(reader, shape, (types & kFraction) != 0));
  if ((types & kString) != 0) options.push_back(quoted(string(reader, shape, json_)));
  if ((types & kArray) != 0) options.push_back(array(reader, shape));
  if ((types & kObject) != 0) options.push_back(object(reader, shape));
  return terms_.choice(options);
}

// The listed values that the shape's other keywords allow.
std::vector<Json> SchemaCompiler::allowed_values(SchemaReader& reader, const Shape& shape,
                                                 const std::vector<Json>& listed, unsigned types) {
  const bool has_strings = (types & kString) != 0 && std::ranges::any_of(listed, &Json::is_string);
  const Term strings = has_strings ? string(reader, shape, raw_) : kNever;
  const bool any_string = strings == terms_.string_body(raw_.any_character(), {});
  const Bounds bounds = bounds_of(shape, true);
  std::vector<Json> allowed;
  std::ranges::copy_if(listed, std::back_inserter(allowed), [&](const Json& value) {
    if ((type_of(value) & types) == 0 || !reader.can_write(value)) return false;
    if (value.is_string()) return any_string || terms_.matches(strings, value.string());
    if (value.is_array()) relax_all(reader, shape, {"items", "prefixItems", "minItems", "maxItems", "contains"});
    if (value.is_object())
      relax_all(reader, shape, {"properties", "required", "additionalProperties", "minProperties", "maxProperties"});
    if (value.kind() != Json::Kind::number) return true;
    // In binary, 0.3 / 0.1 misses 3 by a rounding or two.
    const auto divides = [&](const Json& step) {
      const double times = value.number() / step.number();
      return std::abs(times - std::round(times)) <= (type_of(step) == kInteger ? 0 : std::abs(times) * 0x1p-51);
    };
    return exact_number(value) >= bounds.low && exact_number(value) <= bounds.high &&
           std::ranges::all_of(shape.all("multipleOf"), divides);
  });
  return allowed;
}

Term SchemaCompiler::constant(const Json& value) {
  if (value.is_string()) return quoted(json_.any_of({value.string()}));
  if (value.is_object()) {
    Members object{.separator = comma_};
    for (const auto& [key, inner] : value.members())
      object.named.push_back({member(json_.any_of({key}), constant(inner)), true});
    if (object.named.size() > kMaxProperties)
      value.reject(fmt::format("an object of at most {} members", kMaxProperties));
    return bracketed('{', terms_.members(std::move(object)), '}');
  }
  if (!value.is_array()) return raw_.any_of({value.dump(), canonical(value)});
  std::vector<Term> parts;
  for (const Json& item : value.items())
    parts.insert(parts.end(), {parts.empty() ? kEmpty : comma_, constant(item), space_});
  return bracketed('[', terms_.sequence(parts), ']');
}

Term SchemaCompiler::number(SchemaReader& reader, const Shape& shape, bool fractions) {
  ExactNumber::Whole step = 1;
  for (const Json& multiple : shape.all("multipleOf")) {
    if (multiple.number() <= 0) multiple.reject("above 0");
    const Bounds whole = bounds_of(shape, false);
    const bool few = whole.low.is_small() && whole.high.is_small() && exact_number(multiple).is_small() &&
                     static_cast<double>(whole.high.floor().whole() - whole.low.ceil().whole()) / multiple.number() <=
                         kMaxListedMultiples;
    if (type_of(multiple) == kInteger && (multiple.number() == 1 || (few && step == 1))) {
      fractions = false;
      step = std::max(step, exact_number(multiple).whole());
    } else {
      reader.relax(multiple, "is supported only for a whole number with few multiples between the bounds");
    }
  }
  const Bounds bounds = bounds_of(shape, fractions);
  if (step == 1) return fractions ? number_term(terms_, bounds) : integer_term(terms_, bounds);
  std::vector<Term> multiples;
  const ExactNumber::Whole low = bounds.low.ceil().whole();
  // The remainder has the sign of `low`.
  const ExactNumber::Whole first = low - low % step + (low % step > 0 ? step : 0);
  for (ExactNumber::Whole multiple = first; multiple <= bounds.high.floor().whole(); multiple += step)
    multiples.push_back(integer_term(terms_, {ExactNumber::of(multiple), ExactNumber::of(multiple)}));
  return terms_.choice(multiples);
}

Term SchemaCompiler::string(SchemaReader& reader, const Shape& shape, TextTerms& text) {
  Range length = count_range(shape, "minLength", "maxLength");
  std::vector<std::pair<Json, Term>> rules;
  const auto narrow = [&](const Json& keyword, const std::string& source) {
    const auto known = patterns_.find({source, &text});
    const Pattern pattern = known != patterns_.end() ? Pattern{known->second, ""} : compile_pattern(source, text);
    if (!pattern.obstacle.empty()) return reader.relax(keyword, "has " + pattern.obstacle);
    patterns_[{source, &text}] = pattern.term;
    rules.emplace_back(keyword, pattern.term);
  };
  for (const Json& pattern : shape.all("pattern")) narrow(pattern, pattern.string());
  for (const Json& format : shape.all("format")) {
    if (const auto source = pattern_of_format(format.string())) {
      narrow(format, *source);
      if (format.string() == "hostname") length.most = std::min(length.most, 253U);
    } else if (shape.types() != kAllTypes) {
      reader.relax(format, "is no known format");
    }
  }
  if (rules.empty()) return terms_.string_body(text.any_character(), length);
  if (length.least > kMaxLeastLengthWithPattern) {
    reader.relax(shape.all("minLength").front(),
                 fmt::format("is over {} beside a pattern", kMaxLeastLengthWithPattern));
    length.least = 0;
  }
  Term term = terms_.with_length(rules.front().second, length);
  for (const auto& [keyword, other] : std::span(rules).subspan(1)) {
    const auto [shared, added] = intersections_.try_emplace({term, other});
    if (added && intersections_.size() <= kMaxIntersections) shared->second = terms_.intersect(term, other);
    if (!shared->second) reader.relax(keyword, "takes too many states to combine with another pattern");
    term = shared->second.value_or(term);
  }
  return term;
}

Term SchemaCompiler::string_of(SchemaReader& reader, const Schema& schema, TextTerms& text) {
  std::vector<Term> options;
  for (const Shape& shape : reader.shapes(schema)) {
    if ((shape.types() & kString) == 0) continue;
    const auto listed = shape.listed_values();
    std::vector<std::string> texts;
    for (const Json& value : allowed_values(reader, shape, listed.value_or(std::vector<Json>()), kString))
      texts.push_back(value.string());
    options.push_back(listed ? text.any_of(texts) : string(reader, shape, text));
  }
  return terms_.choice(options);
}

Term SchemaCompiler::raw_string(SchemaReader& reader, const Schema& schema) { return string_of(reader, schema, raw_); }

Term SchemaCompiler::bracketed(char open, Term inside, char close) {
  return terms_.sequence({terms_.literal({&open, 1}), space_, inside, terms_.literal({&close, 1})});
}

Term SchemaCompiler::array(SchemaReader& reader, const Shape& shape) {
  const Range count = count_range(shape, "minItems", "maxItems");
  relax_all(reader, shape, {"unevaluatedItems"});
  for (const Json& contained : shape.all("contains")) reader.relax(contained);
  for (const Json& unique : shape.all("uniqueItems")) {
    if (unique.boolean() && count.most > 1) reader.relax(unique);
  }
  // Before draft 2020, `items` was the list and `additionalItems` the rest.
  std::vector<std::pair<std::vector<Json>, Json>> layouts;
  size_t listed = 1;
  for (const Json& part : shape.parts) {
    const Json list = part[part["items"].is_array() ? "items" : "prefixItems"];
    layouts.emplace_back(list.present() ? list.items() : std::vector<Json>(),
                         part[part["items"].is_array() ? "additionalItems" : "items"]);
    listed = std::max(listed, layouts.back().first.size());
  }
  const auto item = [&](size_t index) {
    Schema schema;
    for (const auto& [list, rest] : layouts) {
      if (index < list.size() || rest.present()) schema.push_back(index < list.size() ? list[index] : rest);
    }
    return terms_.sequence({index > 0 ? comma_ : kEmpty, value(reader, schema), space_});
  };
  const auto fixed = static_cast<uint32_t>(std::min<size_t>(listed, count.most));
  Term rest = terms_.repeat(item(fixed), {count.least - std::min(count.least, fixed),
                                          count.most == kUnbounded ? kUnbounded : count.most - fixed});
  for (size_t index = fixed; index-- > 0;) {
    rest = terms_.choice({terms_.sequence({item(index), rest}), index >= count.least ? kEmpty : kNever});
  }
  return bracketed('[', rest, ']');
}

Term SchemaCompiler::member(Term key, Term value) {
  return terms_.sequence({quoted(key), space_, terms_.literal(":"), space_, value, space_});
}

Term SchemaCompiler::object(SchemaReader& reader, const Shape& shape) {
  const auto json_member = [&](Term key, const Schema& schema) { return member(key, value(reader, schema)); };
  return bracketed('{', members(reader, shape, {json_, CharacterSet::all(), comma_, json_member}), '}');
}

Term SchemaCompiler::members(SchemaReader& reader, const Shape& shape, const ObjectStyle& style) {
  relax_all(reader, shape, {"dependentRequired", "dependentSchemas", "dependencies", "unevaluatedProperties"});
  const std::vector<std::string> names = shape.property_names();
  const std::set<std::string> required = shape.required();
  if (names.size() > kMaxProperties)
    fail("{} has more than the limit of {} properties; nest some in another object", shape.parts.front().where(),
         kMaxProperties);
  Members object{.separator = style.separator, .count = count_range(shape, "minProperties", "maxProperties")};
  for (const std::string& name : names) {
    if (name.size() > kMaxPropertyNameBytes) {
      fail("{} has a property name over the limit of {} bytes; shorten it", shape.parts.front().where(),
           kMaxPropertyNameBytes);
    }
    object.named.push_back(
        {style.member(style.key_text.any_of({name}), shape.property(name)), required.contains(name)});
  }
  object.other = other_members(reader, shape, names, style);
  if (object.other != kNever && object.count.least > required.size() + 1) {
    reader.relax(shape.all("minProperties").front(), "would need unlisted names to differ");
    object.count.least = 0;
  }
  return terms_.members(std::move(object));
}

// Rules for names are enforced on a plain map: an object that lists no names, and has one such rule.
Term SchemaCompiler::other_members(SchemaReader& reader, const Shape& shape, const std::vector<std::string>& names,
                                   const ObjectStyle& style) {
  std::vector<Json> name_rules = shape.all("propertyNames");
  std::erase_if(name_rules, [](const Json& rule) { return is_true(rule) || rule.dump() == R"({"type": "string"})"; });
  const std::vector<Json> patterns = shape.all("patternProperties");
  const bool plain_map = names.empty() && name_rules.size() + patterns.size() == 1 && &style.key_text == &json_;
  Schema schema = shape.property(std::nullopt);
  if (plain_map && patterns.empty()) return style.member(string_of(reader, name_rules, json_), schema);
  for (const Json& part : shape.parts) {
    if (!plain_map || !part["patternProperties"].present() || part["additionalProperties"].dump() != "false") continue;
    const auto rules = part["patternProperties"].members();
    const Pattern pattern =
        rules.size() == 1 ? compile_pattern(rules.front().first, json_) : Pattern{kNever, "several"};
    if (!pattern.obstacle.empty()) continue;
    schema.push_back(rules.front().second);
    return style.member(pattern.term, schema);
  }
  for (const Json& rule : name_rules) reader.relax(rule, "is supported only on an object that lists no properties");
  for (const Json& rule : patterns)
    reader.relax(rule, "is supported only as the one rule of an object that allows nothing else");
  if (style.member(kEmpty, schema) == kNever) return kNever;
  return style.member(style.key_text.none_of(names, style.key_characters), schema);
}

}  // namespace tetrad::grammar
