#include "chat/request.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "base/text.h"

namespace tetrad {
namespace {

std::string text_of(const Json& content) {
  if (!content.present() || content.is_string()) return content.string_or("");
  if (!content.is_array()) content.reject("a string, null or a list of parts");
  std::string text;
  for (const Json& part : content.items()) {
    text += text.empty() ? "" : "\n";
    if (part.is_string()) {
      text += part.string();
    } else if (const std::string type = part["type"].string_or("text"); type.ends_with("text") || type == "refusal") {
      text += part[type == "refusal" ? "refusal" : "text"].string();
    } else {
      text += fmt::format("[{} omitted: this model reads only text]", type);
    }
  }
  return text;
}

ToolCall parse_call(const Json& call) {
  const Json function = call["function"].otherwise(call);
  const Json arguments = function["arguments"];
  if (function["name"].string().empty()) function["name"].reject("the name of a tool");
  if (arguments.present() && !arguments.is_string() && !arguments.is_object())
    arguments.reject("an object, or its JSON text");
  const std::string text = arguments.is_object() ? arguments.dump() : arguments.string_or("");
  return {function["name"].string(), trim(text).empty() ? "{}" : text, call["id"].string_or("")};
}

class MessageReader {
 public:
  Message read(const Json& json) {
    static const std::map<std::string, Role> kRoles = {{"system", Role::system}, {"developer", Role::system},
                                                       {"user", Role::user},     {"assistant", Role::assistant},
                                                       {"tool", Role::tool},     {"function", Role::tool}};
    if (!json.is_object()) json.reject("a message");
    const auto role = kRoles.find(lower_case(json["role"].string()));
    if (role == kRoles.end()) json["role"].reject("system, developer, user, assistant or tool");
    const Json content = json["content"];
    Message message{role->second,
                    role->second == Role::tool && content.is_object() ? content.dump() : text_of(content)};
    if (message.role == Role::assistant) read_assistant(json, message);
    if (message.role == Role::tool) find_call(json, message);
    return message;
  }

 private:
  struct Call {
    std::string name;
    size_t index;
  };

  void read_assistant(const Json& json, Message& message) {
    for (const char* key : {"reasoning", "reasoning_content", "thinking"}) {
      if (message.reasoning.empty()) message.reasoning = json[key].string_or("");
    }
    if (json["function_call"].present()) message.tool_calls.push_back(parse_call(json["function_call"]));
    for (const Json& call : json["tool_calls"].present() ? json["tool_calls"].items() : std::vector<Json>()) {
      message.tool_calls.push_back(parse_call(call));
    }
    latest_ = message.tool_calls;
    answered_ = 0;
    for (size_t i = 0; i < latest_.size(); ++i) by_id_[latest_[i].id] = {latest_[i].name, i};
  }

  // By id or, where the client gives none, by name or by order.
  void find_call(const Json& json, Message& message) {
    const std::string id = json["tool_call_id"].string_or("");
    const std::string name = json["name"].otherwise(json["tool_name"]).string_or("");
    const size_t next = answered_++;
    Call call = {name, next};
    if (!id.empty() && by_id_.contains(id)) {
      call = by_id_.at(id);
    } else if (name.empty() && next < latest_.size() && (id.empty() || latest_[next].id.empty())) {
      call.name = latest_[next].name;
    } else if (name.empty()) {
      json["tool_call_id"].reject("the id of a call in an earlier assistant message");
    }
    message.tool_name = call.name;
    message.call_index = call.index;
  }

  std::map<std::string, Call> by_id_;
  std::vector<ToolCall> latest_;
  size_t answered_ = 0;
};

// False for a name that is no built-in tool's.
bool enable_builtin(std::string_view name, Conversation& conversation) {
  const bool browser = name.starts_with("browser") || name.starts_with("web_search");
  const bool python = name == "python" || name == "code_interpreter";
  conversation.browser = conversation.browser || browser;
  conversation.python = conversation.python || python;
  return browser || python;
}

Tool parse_tool(const Json& json) {
  const Json function = json["function"].otherwise(json);
  Tool tool{function["name"].string()};
  if (tool.name.empty() || tool.name.size() > kMaxToolNameBytes)
    function["name"].reject(fmt::format("a name of 1 to {} bytes", kMaxToolNameBytes));
  if (function["description"].present()) tool.description = function["description"].string();
  tool.parameters = function["parameters"].otherwise(function["input_schema"]).otherwise(function["inputSchema"]);
  if (tool.parameters.present() && !tool.parameters.is_object()) tool.parameters.reject("a JSON Schema object");
  const Json properties = tool.parameters["properties"];
  if (properties.present() && !properties.is_object()) properties.reject("an object");
  tool.declaration = json;
  tool.strict = function["strict"].boolean_or(false);
  return tool;
}

void read_allowed_tools(const Json& allowed, Conversation& conversation) {
  const std::vector<Json> tools = allowed["tools"].items();
  if (tools.size() > kMaxTools) allowed["tools"].reject(fmt::format("a list of at most {} tools", kMaxTools));
  for (const Json& tool : tools) {
    const Json name = tool["function"].otherwise(tool)["name"];
    if (std::ranges::count(conversation.tools, name.string(), &Tool::name) == 0) name.reject("a declared tool's name");
    conversation.tool_choice.names.push_back(name.string());
  }
  const std::string mode = allowed["mode"].string_or("auto");
  if (mode != "auto" && mode != "required") allowed["mode"].reject("auto or required");
  set_tool_choice(tools.empty() ? "none" : mode, conversation);
}

void read_tool_choice(const Json& choice, Conversation& conversation) {
  if (!choice.present()) return;
  if (choice.is_object() && choice["type"].string_or("") == "allowed_tools")
    return read_allowed_tools(choice["allowed_tools"].otherwise(choice), conversation);
  const Json name =
      choice.is_string() ? choice : choice["function"].otherwise(choice)["name"].otherwise(choice["type"]);
  // A tool may be called "none".
  if (!choice.is_string() && std::ranges::count(conversation.tools, name.string(), &Tool::name) > 0) {
    conversation.tool_choice = {ToolChoice::Mode::required, {name.string()}, false};
    return;
  }
  try {
    set_tool_choice(name.string(), conversation);
  } catch (const Error&) {
    name.reject(conversation.tools.empty() ? "none or auto, since there are no tools"
                                           : "none, auto, required or the name of a declared tool");
  }
}

void read_settings(const Json& request, Conversation& conversation) {
  const Json extra = request["chat_template_kwargs"];
  const Json effort =
      request["reasoning_effort"].otherwise(request["reasoning"]["effort"]).otherwise(extra["reasoning_effort"]);
  conversation.effort = parse_effort(effort.string_or("medium")).value_or(Effort::medium);
  if (!extra["enable_thinking"].boolean_or(true)) conversation.effort = Effort::none;
  if (const Json budget = request["thinking_budget"].otherwise(extra["thinking_budget"]); budget.number_or(-1) != -1) {
    conversation.thinking_budget = budget.integer(0, UINT32_MAX);
  }
  if (extra["current_date"].present()) conversation.date = extra["current_date"].string();
  if (extra["model_identity"].present()) conversation.identity = extra["model_identity"].string();
  conversation.json_tool_definitions = extra["use_json_tooldef"].boolean_or(false);
  for (const Json& name : extra["builtin_tools"].present() ? extra["builtin_tools"].items() : std::vector<Json>()) {
    if (!enable_builtin(name.string(), conversation)) name.reject("browser or python");
  }
}

}  // namespace

Conversation parse_chat_request(const Json& request) {
  Conversation conversation;
  MessageReader reader;
  for (const Json& message : request["messages"].items()) conversation.messages.push_back(reader.read(message));
  if (conversation.messages.empty()) fail("{} is empty; give at least one message", request["messages"].where());
  read_settings(request, conversation);
  if (request["tools"].present() && !request["tools"].is_array()) request["tools"].reject("a list of tools");
  if (request["tools"].present()) add_tools(request["tools"], conversation);
  conversation.tool_choice.parallel = request["parallel_tool_calls"].boolean_or(true);
  read_tool_choice(request["tool_choice"], conversation);
  if (const Json format = request["response_format"]; format.present()) {
    const std::string& type = format["type"].string();
    if (type != "text" && type != "json_object" && type != "json_schema")
      format["type"].reject("text, json_object or json_schema");
    conversation.response_format = parse_response_format(format);
  }
  return conversation;
}

void add_tools(const Json& tools, Conversation& conversation) {
  if (!tools.is_array() && !tools.is_object()) tools.reject("a list of tools");
  const std::vector<Json> list = tools.is_array()     ? tools.items()
                                 : tools.has("tools") ? tools["tools"].items()
                                                      : std::vector{tools};
  if (list.size() > kMaxTools)
    fail("{} has {} tools, and the limit is {}; declare fewer", tools.where(), list.size(), kMaxTools);
  std::set<std::string> names;
  for (const Json& json : list) {
    if (!json.is_object()) json.reject("a tool");
    if (const std::string type = json["type"].string_or("function"); type != "function") {
      if (!enable_builtin(type, conversation)) json["type"].reject("function, browser or python");
      continue;
    }
    conversation.tools.push_back(parse_tool(json));
    if (!names.insert(wire_name(conversation.tools.back().name)).second)
      json["function"].otherwise(json)["name"].reject("unlike the other tools' names");
  }
}

void set_tool_choice(const std::string& choice, Conversation& conversation) {
  ToolChoice& result = conversation.tool_choice;
  const bool declared = std::ranges::count(conversation.tools, choice, &Tool::name) > 0;
  const bool has_tools = !conversation.tools.empty() || conversation.browser || conversation.python;
  if (choice == "auto" || choice == "none") {
    result.mode = choice == "auto" ? ToolChoice::Mode::automatic : ToolChoice::Mode::none;
  } else if (declared || ((choice == "required" || choice == "any") && has_tools)) {
    result.mode = ToolChoice::Mode::required;
    if (declared) result = {result.mode, {choice}, false};
  } else {
    fail("the tool choice is {}, but must be none, auto or, with tools declared, required or a tool's name",
         quote(choice));
  }
}

std::optional<ResponseFormat> parse_response_format(const Json& format) {
  if (!format.is_object()) format.reject("a JSON Schema object");
  const std::string type = format["type"].is_string() ? format["type"].string() : "";
  if (type == "text") return std::nullopt;
  if (type == "json_object" && !format["schema"].present())
    return ResponseFormat{"response", "", Json::parse(R"({"type": "object"})", "json_object")};
  const Json wrapper = format["json_schema"].otherwise(format);
  const bool wrapped = type == "json_schema" || type == "json_object" || (type.empty() && wrapper["schema"].present());
  if (!wrapped) return ResponseFormat{"response", "", format};
  if (!wrapper["schema"].is_object() && wrapper["schema"].kind() != Json::Kind::boolean)
    wrapper["schema"].reject("a JSON Schema");
  return ResponseFormat{wire_name(wrapper["name"].string_or("response")), wrapper["description"].string_or(""),
                        wrapper["schema"], wrapper["strict"].boolean_or(false)};
}

std::optional<Effort> parse_effort(std::string_view name) {
  static const std::map<std::string, Effort> kLevels = {
      {"none", Effort::none}, {"minimal", Effort::low}, {"low", Effort::low}, {"medium", Effort::medium},
      {"high", Effort::high}, {"xhigh", Effort::high},  {"max", Effort::high}};
  const auto found = kLevels.find(lower_case(trim(name)));
  return found == kLevels.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace tetrad
