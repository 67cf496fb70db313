#pragma once

#include "chat/conversation.h"

// Reads conversations in the shapes of OpenAI's Chat Completions. A fault is refused with the path of its field.
namespace tetrad {

constexpr size_t kMaxRequestBytes = size_t{32} << 20;
constexpr size_t kMaxTools = 1000;

Conversation parse_chat_request(const Json& request);

// A list of tools, an object with one under "tools", or one tool. Beside OpenAI's shape, a tool may be flat, with its
// schema under `parameters`, `input_schema` or `inputSchema`.
void add_tools(const Json& tools, Conversation& conversation);

// "none", "auto", "required", or a tool's name. Follows `add_tools`.
void set_tool_choice(const std::string& choice, Conversation& conversation);

// A `response_format`, its `json_schema`, or a bare schema.
std::optional<ResponseFormat> parse_response_format(const Json& format);

// Takes the nearest level for names such as "minimal" and "xhigh".
std::optional<Effort> parse_effort(std::string_view name);

}  // namespace tetrad
