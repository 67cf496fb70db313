#pragma once

#include "chat/conversation.h"

// Reads conversations in the shapes of OpenAI's Chat Completions. A fault is refused with the path of its field.
namespace tetrad {

constexpr size_t kMaxRequestBytes = size_t{32} << 20;
constexpr size_t kMaxTools = 1000;

// `defaults` has the settings for a request that is silent on them.
Conversation parse_chat_request(const Json& request, Conversation defaults = {});

// The effort, the thinking budget and `chat_template_kwargs`, under the names of any API.
void read_settings(const Json& request, Conversation& conversation);
// The schema that a request gives for its answer, under the name of any API.
std::optional<ResponseFormat> read_response_format(const Json& request);

Tool parse_tool(const Json& json);
Json declaration_of(const Tool& tool);
// `name` is the place to blame if the tool cannot be added.
void add_tool(Tool tool, const Json& name, Conversation& conversation);

// A list of tools, an object with one under "tools", or one tool. Beside OpenAI's shape, a tool may be flat, with its
// schema under `parameters`, `input_schema` or `inputSchema`.
void add_tools(const Json& tools, Conversation& conversation);

// A request's `tool_choice`, in OpenAI's or Anthropic's shape. Follows `add_tools`.
void read_tool_choice(const Json& choice, Conversation& conversation);
// "none", "auto", "required", or a tool's name. Follows `add_tools`.
void set_tool_choice(const std::string& choice, Conversation& conversation);

// A `response_format`, its `json_schema`, or a bare schema.
std::optional<ResponseFormat> parse_response_format(const Json& format);

// Takes the nearest level for names such as "minimal" and "xhigh".
std::optional<Effort> parse_effort(std::string_view name);

}  // namespace tetrad
