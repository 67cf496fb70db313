#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "chat/repair.h"
#include "chat/seed_oss/seed_oss.h"
#include "grammar/schema_compiler.h"

namespace tetrad::seed_oss {
namespace {

constexpr size_t kNone = std::string_view::npos;
using Parameters = std::vector<std::pair<std::string_view, std::string_view>>;

std::string_view skip_space(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

// The value as JSON, if it can be read as something other than a string.
std::optional<std::string> as_json(std::string_view raw) {
  const std::string_view text = trim(raw);
  if (const auto nested = leading_json(text, true)) return nested->json;
  const std::string lower = text.size() <= 5 ? lower_case(text) : "";
  if (lower == "true" || lower == "false" || lower == "null" || lower == "none")
    return lower == "none" ? "null" : lower;
  return !text.starts_with('"') && Json::is_valid(text) ? std::optional(std::string(text)) : std::nullopt;
}

// Types the parameters of one call. A value is a string unless its schema allows what it reads as.
class Typing {
 public:
  Typing(const Tool* tool, const Parameters& parameters) : parameters_(parameters) {
    if (tool == nullptr || !tool->parameters.present()) return;
    try {
      compile(tool->parameters);
    } catch (const Error&) {
      shapes_.clear();  // a schema that cannot be read gives no types
    }
  }

  std::string arguments() {
    // Of a union's branches, the first that all the values fit.
    const auto fits = [&](const Shape& shape) {
      return std::ranges::all_of(shape, [&](const Value& value) { return value.fits; });
    };
    const auto found = std::ranges::find_if(shapes_, fits);
    const Shape* shape = found != shapes_.end() ? &*found : shapes_.empty() ? nullptr : &shapes_.front();
    std::string json;
    for (size_t i = 0; i < parameters_.size(); ++i) {
      const auto& [name, raw] = parameters_[i];
      json += fmt::format("{}{}: {}", i > 0 ? ", " : "", json_string(name),
                          shape != nullptr ? (*shape)[i].json : json_string(raw));
    }
    return "{" + json + "}";
  }

 private:
  struct Value {
    grammar::Term as_string;
    grammar::Term as_other;
    unsigned types;
    std::string json;
    bool fits;
  };
  using Shape = std::vector<Value>;

  void compile(const Json& root) {
    grammar::Terms terms;
    grammar::SchemaCompiler schemas(terms);
    grammar::SchemaReader& reader = schemas.read(root, false);
    for (const grammar::Shape& shape : reader.shapes({root})) {
      Shape& values = shapes_.emplace_back();
      for (const auto& [name, raw] : parameters_) {
        const grammar::Schema schema = shape.property(std::string(name));
        unsigned types = 0;
        for (const grammar::Shape& option : reader.shapes(schema)) types |= option.value_types();
        values.push_back({schemas.raw_string(reader, schema),
                          schemas.value(reader, schema, grammar::kAllTypes & ~grammar::kString), types});
      }
    }
    schemas.finish();
    for (Shape& values : shapes_) {
      for (size_t i = 0; i < values.size(); ++i) settle(values[i], parameters_[i].second, terms);
    }
  }

  static void settle(Value& value, std::string_view raw, grammar::Terms& terms) {
    const std::optional<std::string> other = as_json(raw);
    const bool string_fits = (value.types & grammar::kString) != 0 && terms.matches(value.as_string, raw);
    // Where it could be a string too, only JSON as it stands is not. With no type at all, a number is a string.
    const bool exact =
        other &&
        (!string_fits || (*other == raw && (value.types != grammar::kAllTypes || raw.find_first_of("[{") == 0)));
    const bool other_fits = exact && terms.matches(value.as_other, *other);
    const bool use_other = other_fits || (other && (value.types & grammar::kString) == 0);
    value.json = use_other ? *other : json_string(raw);
    value.fits = other_fits || string_fits;
  }

  const Parameters& parameters_;
  std::vector<Shape> shapes_;
};

class CallReader {
 public:
  CallReader(std::string_view text, bool finished)
      : rest_(text),
        finished_(finished),
        after_last_closer_(text.rfind(kParameterEnd) == kNone ? kNone : text.size() - text.rfind(kParameterEnd)) {}

  std::string_view rest() const { return rest_; }

  struct Call {
    std::string_view name;
    Parameters parameters;
  };

  std::optional<Call> next() {
    if (!take(kFunction)) return std::nullopt;
    Call call{name()};
    while (take(kParameter)) {
      const std::string_view key = name();
      call.parameters.emplace_back(key, take_value());
    }
    while (take(kParameterEnd)) {
    }
    if (take(kFunctionEnd) || finished_) return call;
    rest_ = "";
    return std::nullopt;
  }

 private:
  bool take(std::string_view tag) {
    if (!skip_space(rest_).starts_with(tag)) return false;
    rest_ = skip_space(rest_).substr(tag.size());
    return true;
  }

  // Up to the '>', or to the end of the line where that is missing.
  std::string_view name() {
    const size_t end = std::min(rest_.find_first_of(">\n"), rest_.size());
    std::string_view text = trim(rest_.substr(0, end));
    rest_.remove_prefix(std::min(end + 1, rest_.size()));
    if (text.size() >= 2 && text.front() == '"' && text.back() == '"') text = text.substr(1, text.size() - 2);
    return text;
  }

  std::string_view take_value() {
    const std::string_view text = rest_;
    for (size_t at = 0; (at = text.find('<', at)) != kNone; ++at) {
      const std::string_view here = text.substr(at);
      const bool on_new_line = at > 0 && text[at - 1] == '\n';
      if (here.starts_with(kParameterEnd)) {
        const std::string_view after = skip_space(here.substr(kParameterEnd.size()));
        if (!after.empty() && !after.starts_with(kParameter) && !after.starts_with(kFunctionEnd)) continue;
        rest_ = after;
        return text.substr(0, at);
      }
      // Without its closer a value ends before the next tag. But `</function>` may be a line of a value that goes on.
      const std::string_view after =
          here.starts_with(kFunctionEnd) ? skip_space(here.substr(kFunctionEnd.size())) : here;
      const bool ends_call = here.starts_with(kFunctionEnd) && (after.empty() || after.starts_with(kFunction) ||
                                                                (on_new_line && here.size() < after_last_closer_));
      if (!ends_call && !(on_new_line && here.starts_with(kParameter))) continue;
      rest_ = here;
      return text.substr(0, at - (on_new_line ? 1 : 0));
    }
    rest_ = "";
    return text.substr(0, text.size() - (text.ends_with('\n') ? 1 : 0));
  }

  std::string_view rest_;
  bool finished_;
  size_t after_last_closer_;  // the size of the text from there on
};

}  // namespace

SpanParser::Calls read_calls(std::string_view text, bool finished, std::span<const Tool> tools) {
  SpanParser::Calls read;
  CallReader reader(text.substr(std::min(text.find(kFunction), text.size())), finished);
  while (const auto call = reader.next()) {
    if (call->name.empty()) continue;
    read.calls.push_back(
        {repair_tool_name(call->name, tools), Typing(find_tool(call->name, tools), call->parameters).arguments()});
  }
  // The start of a tag is all that is left of a call that was cut off.
  if (finished || !kFunction.starts_with(trim(reader.rest()))) read.rest = reader.rest();
  return read;
}

}  // namespace tetrad::seed_oss
