#include "chat/request.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "chat/messages.h"
#include "grammar/schema.h"

namespace tetrad {
namespace {

// False for a name that is no built-in tool's.
bool enable_builtin(std::string_view name, Conversation& conversation) {
  const bool browser = name.starts_with("browser") || name.starts_with("web_search");
  const bool python = name == "python" || name == "code_interpreter";
  conversation.browser = conversation.browser || browser;
  conversation.python = conversation.python || python;
  return browser || python;
}

bool is_declared(const std::string& name, const Conversation& conversation) {
  return std::ranges::count(conversation.tools, name, &Tool::name) > 0;
}

const std::string& declared_name(const Json& name, const Conversation& conversation) {
  if (!is_declared(name.string(), conversation)) name.reject("the name of a declared tool");
  return name.string();
}

void require_call_of(const std::string& name, Conversation& conversation) {
  conversation.tool_choice = {.mode = ToolChoice::Mode::required, .names = {name}, .parallel = false};
}

void read_allowed_tools(const Json& allowed, Conversation& conversation) {
  const std::vector<Json> tools = allowed["tools"].items();
  if (tools.size() > kMaxTools) allowed["tools"].reject(fmt::format("a list of at most {} tools", kMaxTools));
  for (const Json& tool : tools) {
    if (tool["type"].present() && !tool["function"].otherwise(tool).has("name") && tool["type"].string() != "function")
      continue;  // a hosted one
    conversation.tool_choice.names.push_back(declared_name(tool["function"].otherwise(tool)["name"], conversation));
  }
  const std::string mode = allowed["mode"].string_or("auto");
  if (mode != "auto" && mode != "required") allowed["mode"].reject("auto or required");
  set_tool_choice(conversation.tool_choice.names.empty() ? "none" : mode, conversation);
}

}  // namespace

Conversation parse_chat_request(const Json& request, Conversation defaults) {
  Conversation conversation = std::move(defaults);
  conversation.messages = parse_messages(request["messages"]);
  read_settings(request, conversation);
  if (!request["functions"].items_or_none().empty())
    request["functions"].reject("left out; declare them under `tools`");
  if (request["continue_final_message"].boolean_or(false))
    request["continue_final_message"].reject("false; to go on from a text, use Completions");
  if (request["tools"].present() && !request["tools"].is_array()) request["tools"].reject("a list of tools");
  if (request["tools"].present()) add_tools(request["tools"], conversation);
  conversation.tool_choice.parallel = request["parallel_tool_calls"].boolean_or(true);
  read_tool_choice(request["tool_choice"], conversation);
  conversation.response_format = read_response_format(request);
  return conversation;
}

void read_settings(const Json& request, Conversation& conversation) {
  const Json extra = request["chat_template_kwargs"];
  const Json reasoning = request["reasoning"];
  const Json thinking = request["thinking"];
  const Json think = request["think"];
  for (const Json& given : {request["chat_template"], extra["chat_template"]}) {
    if (given.present()) given.reject("left out, since tetrad runs no templates");
  }
  const Json effort = request["reasoning_effort"]
                          .otherwise(reasoning["effort"])
                          .otherwise(request["output_config"]["effort"])
                          .otherwise(extra["reasoning_effort"])
                          .otherwise(think.is_string() ? think : Json());
  const Json on =
      extra["enable_thinking"].otherwise(reasoning["enabled"]).otherwise(think.is_string() ? Json() : think);
  if (conversation.effort == Effort::none && (on.present() || thinking["type"].present()))
    conversation.effort = Effort::medium;
  conversation.effort = parse_effort(effort.string_or("")).value_or(conversation.effort);
  const bool off = !on.boolean_or(true) || thinking["type"].string_or("") == "disabled";
  if (off) conversation.effort = Effort::none;
  if (off || parse_effort(effort.string_or("")) == Effort::none) conversation.thinking_budget.reset();
  const Json budget = request["thinking_budget"]
                          .otherwise(extra["thinking_budget"])
                          .otherwise(request["thinking_token_budget"])
                          .otherwise(reasoning["max_tokens"])
                          .otherwise(thinking["budget_tokens"]);
  if (budget.present())
    conversation.thinking_budget = budget.number() == -1 ? std::nullopt : std::optional(budget.integer(0, UINT32_MAX));

  if (extra["current_date"].present()) conversation.date = extra["current_date"].string();
  if (extra["model_identity"].present()) conversation.identity = extra["model_identity"].string();
  conversation.json_tool_definitions = extra["use_json_tooldef"].boolean_or(conversation.json_tool_definitions);
  for (const Json& name : extra["builtin_tools"].items_or_none()) {
    if (!enable_builtin(name.string(), conversation)) name.reject("browser or python");
  }
}

void read_tool_choice(const Json& choice, Conversation& conversation) {
  if (!choice.present()) return;
  if (choice.is_object() && choice["type"].string_or("") == "allowed_tools")
    return read_allowed_tools(choice["allowed_tools"].otherwise(choice), conversation);
  // A tool may have the name of a mode, such as "auto".
  if (const Json name = choice.is_string() ? Json() : choice["function"].otherwise(choice)["name"]; name.present())
    return require_call_of(declared_name(name, conversation), conversation);
  const Json mode = choice.is_string() ? choice : choice["type"];
  try {
    set_tool_choice(mode.string(), conversation);
  } catch (const Error&) {
    mode.reject(conversation.tools.empty() ? "none or auto, since there are no tools"
                                           : "none, auto, required or the name of a declared tool");
  }
}

Tool parse_tool(const Json& json) {
  const Json function = json["function"].otherwise(json);
  Tool tool{parse_tool_name(function["name"])};
  if (function["description"].present()) tool.description = function["description"].string();
  tool.parameters = function["parameters"].otherwise(function["input_schema"]).otherwise(function["inputSchema"]);
  if (tool.parameters.present() && !tool.parameters.is_object()) tool.parameters.reject("a JSON Schema object");
  grammar::check_size(tool.parameters);
  const Json properties = tool.parameters["properties"];
  if (properties.present() && !properties.is_object()) properties.reject("an object");
  tool.declaration = json["function"].present() ? json : declaration_of(tool);
  tool.strict = function["strict"].boolean_or(false);
  return tool;
}

Json declaration_of(const Tool& tool) {
  JsonObject function{{"name", tool.name}};
  if (tool.description) function.add("description", *tool.description);
  if (tool.parameters.present()) function.add("parameters", tool.parameters);
  return Json::parse(JsonObject{{"type", "function"}, {"function", function}}.text(), "the tool " + quote(tool.name));
}

void add_tool(Tool tool, const Json& name, Conversation& conversation) {
  if (conversation.tools.size() == kMaxTools)
    fail("{} is one tool too many: the limit is {}; declare fewer", name.where(), kMaxTools);
  const std::string wire = wire_name(tool.name);
  const auto clashes = [&](const Tool& other) {
    return other.name.size() == wire.size() && wire_name(other.name) == wire;
  };
  if (std::ranges::any_of(conversation.tools, clashes)) name.reject("unlike the other tools' names");
  conversation.tools.push_back(std::move(tool));
}

void add_tools(const Json& tools, Conversation& conversation) {
  if (!tools.is_array() && !tools.is_object()) tools.reject("a list of tools");
  const std::vector<Json> list = tools.is_array()     ? tools.items()
                                 : tools.has("tools") ? tools["tools"].items()
                                                      : std::vector{tools};
  for (const Json& json : list) {
    if (!json.is_object()) json.reject("a tool");
    if (const std::string type = json["type"].string_or("function"); type != "function") {
      if (!enable_builtin(type, conversation)) json["type"].reject("function, browser or python");
      continue;
    }
    add_tool(parse_tool(json), json["function"].otherwise(json)["name"], conversation);
  }
}

void set_tool_choice(const std::string& choice, Conversation& conversation) {
  ToolChoice& result = conversation.tool_choice;
  const bool has_tools = !conversation.tools.empty() || conversation.browser || conversation.python;
  if (choice == "auto" || choice == "none") {
    result.mode = choice == "auto" ? ToolChoice::Mode::automatic : ToolChoice::Mode::none;
  } else if ((choice == "required" || choice == "any") && has_tools) {
    result.mode = ToolChoice::Mode::required;
  } else if (is_declared(choice, conversation)) {
    require_call_of(choice, conversation);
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
  const std::string name = wrapper["name"].string_or("response");
  if (name.size() > kMaxToolNameBytes) wrapper["name"].reject(fmt::format("at most {} bytes", kMaxToolNameBytes));
  return ResponseFormat{wire_name(name), wrapper["description"].string_or(""), wrapper["schema"],
                        wrapper["strict"].boolean_or(false)};
}

std::optional<ResponseFormat> read_response_format(const Json& request) {
  const Json structured = request["structured_outputs"];
  for (const Json& other :
       {request["grammar"], request["guided_grammar"], request["guided_regex"], request["guided_choice"],
        structured["grammar"], structured["regex"], structured["choice"]}) {
    if (other.present() && other.dump() != R"("")") other.reject("left out; describe the answer with a JSON Schema");
  }
  if (const Json schema = request["json_schema"].otherwise(request["guided_json"]).otherwise(structured["json"]);
      schema.present()) {
    return parse_response_format(schema);
  }
  const Json format = request["response_format"]
                          .otherwise(request["text"]["format"])
                          .otherwise(request["output_config"]["format"])
                          .otherwise(request["output_format"]);
  if (!format.present()) return std::nullopt;
  const std::string& type = format["type"].string();
  if (type != "text" && type != "json_object" && type != "json_schema")
    format["type"].reject("text, json_object or json_schema");
  return parse_response_format(format);
}

std::optional<Effort> parse_effort(std::string_view name) {
  static const std::map<std::string, Effort> kLevels = {
      {"none", Effort::none}, {"minimal", Effort::low}, {"low", Effort::low}, {"medium", Effort::medium},
      {"high", Effort::high}, {"xhigh", Effort::high},  {"max", Effort::high}};
  const auto found = kLevels.find(lower_case(trim(name)));
  return found == kLevels.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace tetrad
