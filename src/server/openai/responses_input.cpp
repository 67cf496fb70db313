#include "server/openai/responses_input.h"

#include <set>

#include "base/text.h"
#include "chat/messages.h"
#include "chat/request.h"

namespace tetrad::server::openai {
namespace {

// The model knows one namespace, which Harmony calls `functions`.
std::string flat_name(const Json& group, const Json& name) {
  const std::string prefix = group.string_or("");
  if (prefix.empty() || prefix == "functions") return parse_tool_name(name);
  std::string flat = prefix + (prefix.ends_with("__") ? "" : "__") + parse_tool_name(name);
  if (flat.size() > kMaxToolNameBytes)
    group.reject(fmt::format("shorter: with __ and a tool's name, it may have {} bytes", kMaxToolNameBytes));
  return flat;
}

void make_custom(Tool& tool, const Json& format) {
  static const Json kParameters = Json::parse(
      R"({"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"],
          "additionalProperties": false})",
      "a custom tool");
  tool.parameters = kParameters;
  std::string description = tool.description.value_or("");
  add_line(description, "Give the whole text as the string `input`.");
  if (format["definition"].present())
    description += fmt::format(" It must follow this {} grammar:\n{}", format["syntax"].string_or("lark"),
                               format["definition"].string());
  tool.description = description;
}

void add_declared(Call& call, const Json& json, const Json& group, ResponsesInput& input) {
  if (!json.is_object()) json.reject("a tool");
  const std::string type = json["type"].string_or("function");
  if (type == "namespace" && !group.present()) {
    if (!json["name"].is_string()) json["name"].reject("a string");
    for (const Json& inner : json["tools"].items()) add_declared(call, inner, json["name"], input);
    return;
  }
  if (type != "function" && type != "custom") return call.leave_out(json, type);
  Tool tool = parse_tool(json);
  const Json name = json["function"].otherwise(json)["name"];
  tool.name = flat_name(group, name);
  if (type == "custom") make_custom(tool, json["format"]);
  tool.declaration = declaration_of(tool);
  input.tools[tool.name] = {name.string(), group.present() ? std::optional(group.string()) : std::nullopt,
                            type == "custom"};
  add_tool(std::move(tool), name, input.conversation);
}

// One assistant message comes as several items: its reasoning, its text and each of its calls.
class ItemReader {
 public:
  ItemReader(Call& call, std::vector<Message>& messages) : call_(call), messages_(messages) {
    for (const Message& message : messages) {
      for (size_t i = 0; i < message.tool_calls.size(); ++i) calls_.add(message.tool_calls[i], i);
    }
  }

  void read(const Json& item) {
    if (!item.is_object()) item.reject("an item");
    const std::string type = item["type"].string_or(item.has("role") || !item.has("id") ? "message" : "item_reference");
    if (type == "message") return read_message(item);
    if (type == "reasoning") return read_reasoning(item);
    if (type == "function_call") return read_call(item, arguments_text(item["arguments"]));
    if (type == "custom_tool_call") return read_call(item, JsonObject{{kCustomInput, item["input"].string()}}.text());
    if (type == "function_call_output" || type == "custom_tool_call_output") {
      if (left_out_calls_.contains(item["call_id"].string_or(""))) return call_.leave_out(item, type);
      const Json output = item["output"];
      const std::string name = item["name"].string_or("").empty() ? "" : flat_name(item["namespace"], item["name"]);
      return add(calls_.result(output.is_object() ? output.dump() : content_text(output), item["call_id"], name));
    }
    if (type == "item_reference") return read_reference(item["id"]);
    // Another server's hosted tools leave such items in a history, and an error would come back on every turn.
    call_.leave_out(item, type);
    if (item["call_id"].is_string()) left_out_calls_.insert(item["call_id"].string());
  }

 private:
  void add(Message message) {
    in_turn_ = message.role == Role::assistant;
    messages_.push_back(std::move(message));
  }

  Message& turn() {
    if (!in_turn_) add({Role::assistant});
    return messages_.back();
  }

  void read_message(const Json& item) {
    const Role role = parse_role(item["role"]);
    if (role == Role::tool) item["role"].reject("system, developer, user or assistant");
    if (role != Role::assistant) return add({role, content_text(item["content"])});
    add_line(turn().content, content_text(item["content"]));
  }

  void read_reasoning(const Json& item) {
    const std::string text = content_text(item["content"]);
    if (!text.empty()) add_line(turn().reasoning, text);
  }

  void read_call(const Json& item, std::string arguments) {
    std::vector<ToolCall>& calls = turn().tool_calls;
    calls.push_back({flat_name(item["namespace"], item["name"]), std::move(arguments), item["call_id"].string()});
    calls_.add(calls.back(), calls.size() - 1);
  }

  void read_reference(const Json& id) {
    const auto stored = call_.service.items.get({call_.key, id.string()});
    if (!stored)
      throw ApiError(404, fmt::format("the item {} is not found; send the item itself", quote(id.string())), "",
                     id.path());
    if ((referenced_bytes_ += stored->size()) > kMaxBodyBytes)
      id.reject(fmt::format("left out, since the items that a request refers to may have {} in all",
                            format_bytes(kMaxBodyBytes)));
    read(Json::parse(*stored, "a stored item"));
  }

  Call& call_;
  std::vector<Message>& messages_;
  CallIndex calls_;
  std::set<std::string> left_out_calls_;
  bool in_turn_ = false;
  size_t referenced_bytes_ = 0;
};

std::vector<Message> previous_messages(Call& call, const Json& id) {
  if (!id.present()) return {};
  if (const auto stored = call.service.responses.get({call.key, id.string()})) return stored->history;
  throw ApiError(
      400,
      fmt::format(
          "Previous response with id {} not found; it was not stored or has expired, so send the whole conversation",
          quote(id.string())),
      "previous_response_not_found", id.path());
}

}  // namespace

ResponsesInput::ResponsesInput(Call& call, const Json& request)
    : conversation(call.defaults()), history(previous_messages(call, request["previous_response_id"])) {
  for (const char* key : {"conversation", "prompt"}) {
    if (request[key].present()) request[key].reject("left out; use `input` and `previous_response_id`");
  }
  const Json input = request["input"];
  if (input.is_string()) {
    history.push_back({Role::user, input.string()});
  } else if (input.present()) {
    if (!input.is_array()) input.reject("a string or a list of items");
    ItemReader reader(call, history);
    for (const Json& item : list_messages(input)) reader.read(item);
  }
  if (history.empty()) input.reject("a string, or a list with at least one message");
  if (const std::string text = request["instructions"].string_or(""); !text.empty())
    conversation.messages.push_back({Role::system, text});
  conversation.messages.insert(conversation.messages.end(), history.begin(), history.end());

  read_settings(request, conversation);
  for (const Json& tool : request["tools"].items_or_none()) add_declared(call, tool, {}, *this);
  conversation.tool_choice.parallel = request["parallel_tool_calls"].boolean_or(true);
  read_tool_choice(request["tool_choice"], conversation);
  conversation.response_format = read_response_format(request);
}

}  // namespace tetrad::server::openai
