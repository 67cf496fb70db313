// JSON Schemas as the TypeScript that gpt-oss reads.

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "chat/harmony/harmony.h"
#include "chat/schema_view.h"
#include "grammar/schema.h"

namespace tetrad::harmony {
namespace {

// References are written out where they are used. Past these limits they are `any`, so that the text stays small.
constexpr size_t kMaxReferenceDepth = 16;
constexpr size_t kMaxReferencedBytes = 32'768;
// A target that shows little still takes time to read, so it counts for at least this share of its JSON.
constexpr size_t kJsonBytesPerShownByte = 16;
constexpr size_t kMaxIndent = 64;

std::string deeper(const std::string& indent, size_t spaces) {
  return indent + std::string(std::min(spaces, kMaxIndent - indent.size()), ' ');
}

// Each once: a name that came twice at every level would double the text at every level.
std::vector<Json> distinct(const std::vector<Json>& names) {
  std::set<std::string> seen;
  std::vector<Json> firsts;
  std::ranges::copy_if(names, std::back_inserter(firsts),
                       [&](const Json& name) { return seen.insert(text_of(name)).second; });
  return firsts;
}

template <class Show>
std::string joined(const std::vector<Json>& values, std::string_view separator, const Show& show) {
  std::string text;
  for (const Json& value : values) text.append(&value == &values.front() ? "" : separator).append(show(value));
  return text;
}

class TypeWriter {
 public:
  explicit TypeWriter(const Json& root) : root_(root), open_references_{root.identity()} {}

  static bool has_fields(const Json& schema) {
    return keyword(schema, "properties").is_object() && !schema["properties"].members().empty();
  }

  std::string type(const Json& schema, const std::string& indent) {
    const Json name = keyword(schema, "type");
    if (!name.present() || (text_of(name) == "object" && !has_fields(schema))) {
      if (std::optional<std::string> text = composite(schema, indent)) return *text;
    }
    const bool detailed = has_fields(schema) || keyword(schema, "items").present();
    if (name.is_array() && !detailed && !schema["enum"].present() && !list_of(name).empty())
      return joined(name.items(), " | ", text_of);
    const bool listed = keyword(schema, "enum").is_array() && !schema["enum"].items().empty();
    if (listed && (!name.is_string() || name.string() == "string"))
      return joined(schema["enum"].items(), " | ", std::mem_fn(&Json::dump));
    if (!name.present() && keyword(schema, "const").present()) return schema["const"].dump();
    if (name.is_array() && detailed)
      return joined(distinct(name.items()), " | ",
                    [&](const Json& one) { return named_type(text_of(one), schema, indent); });
    const bool nullable = keyword(schema, "nullable").dump() == "true";
    return named_type(name.present() || !has_fields(schema) ? text_of(name) : "object", schema, indent) +
           (nullable ? " | null" : "");
  }

  std::string fields(const Json& schema, const std::string& indent) {
    std::set<std::string> required;
    for (const Json& name : list_of(schema["required"])) required.insert(text_of(name));
    std::string text;
    for (const auto& [name, field] : schema["properties"].members()) {
      const std::string description = text_of(keyword(field, "description"));
      if (!description.empty()) text += comment(description, indent);
      const std::string head = fmt::format("{}{}{}:", indent, name, required.contains(name) ? "" : "?");
      const std::string fallback = default_of(field);
      if (list_of(keyword(field, "oneOf")).empty()) {
        text +=
            fmt::format("{} {},{}\n", head, type(field, deeper(indent, 4)), fallback.empty() ? "" : " // " + fallback);
      } else {
        text += (fallback.empty() ? "" : comment(fallback, indent)) + head + variants(field["oneOf"], indent) + "\n" +
                indent + ",\n";
      }
    }
    return text;
  }

 private:
  static std::string default_of(const Json& schema) {
    if (!schema.is_object() || !schema.has("default")) return "";
    const bool bare =
        schema["enum"].present() && schema["default"].is_string() && !contains(schema["default"].string(), "\n");
    return "default: " + (bare ? schema["default"].string() : schema["default"].dump());
  }

  std::string variants(const Json& options, const std::string& indent) {
    return joined(options.items(), "", [&](const Json& option) {
      std::string note(trim(text_of(keyword(option, "description")) + " " + default_of(option)));
      std::ranges::replace(note, '\n', ' ');
      return fmt::format("\n{} | {}{}", indent, type(option, deeper(indent, 3)), note.empty() ? "" : " // " + note);
    });
  }

  std::string named_type(const std::string& name, const Json& schema, const std::string& indent) {
    if (name == "integer") return "number";
    if (name == "object") return has_fields(schema) ? "{\n" + fields(schema, indent) + indent + "}" : name;
    if (name != "array")
      return name == "string" || name == "number" || name == "boolean" || name == "null" ? name : "any";
    const Json items = schema["items"];
    const std::string item = text_of(keyword(items, "type")) == "string" ? "string" : type(items, indent);
    return contains(item, " | ") && !item.starts_with('{') ? "(" + item + ")[]" : item + "[]";
  }

  std::optional<std::string> composite(const Json& schema, const std::string& indent) {
    const auto show = [&](const Json& part) { return type(part, indent); };
    for (const char* key : {"anyOf", "oneOf", "allOf"}) {
      const std::vector<Json> parts = list_of(keyword(schema, key));
      if (!parts.empty()) return joined(parts, std::string_view(key) == "allOf" ? " & " : " | ", show);
    }
    const std::optional<Json> target = grammar::resolve_reference(root_, text_of(keyword(schema, "$ref")));
    if (!target || std::ranges::count(open_references_, target->identity()) > 0) return std::nullopt;
    if (open_references_.size() > kMaxReferenceDepth || referenced_bytes_ > kMaxReferencedBytes) return std::nullopt;
    open_references_.push_back(target->identity());
    std::string text = show(*target);
    open_references_.pop_back();
    referenced_bytes_ += std::max(text.size(), target->dump().size() / kJsonBytesPerShownByte);
    return text;
  }

  Json root_;
  std::vector<const void*> open_references_;
  size_t referenced_bytes_ = 0;
};

}  // namespace

std::string comment(std::string_view text, std::string_view indent) {
  std::string lines;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find('\n', start), text.size());
    lines += fmt::format("{}// {}\n", indent, text.substr(start, end - start));
    start = end + 1;
  }
  return lines;
}

std::string typescript_declaration(const Tool& tool) {
  TypeWriter writer(tool.parameters);
  std::string argument = TypeWriter::has_fields(tool.parameters) ? "{\n" + writer.fields(tool.parameters, "") + "}"
                                                                 : writer.type(tool.parameters, "");
  argument = argument == "any" || argument == "object" ? "" : "_: " + argument;
  return fmt::format("{}type {} = ({}) => any;\n\n", tool.description ? comment(*tool.description) : "",
                     wire_name(tool.name), argument);
}

}  // namespace tetrad::harmony
