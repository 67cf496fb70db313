#include "server/anthropic/messages_input.h"

#include "chat/messages.h"
#include "chat/request.h"

namespace tetrad::server::anthropic {
namespace {

void add_block(const Json& block, Message& message, std::vector<Message>& results, CallIndex& calls) {
  const std::string type = block.is_string() ? "text" : block["type"].string();
  if (type == "thinking") return add_line(message.reasoning, block["thinking"].string_or(""));
  if (type == "redacted_thinking") return;
  if (type == "tool_use") {
    if (message.role != Role::assistant) block["type"].reject("a block that a user can send");
    message.tool_calls.push_back(
        {parse_tool_name(block["name"]), arguments_text(block["input"]), block["id"].string()});
    return calls.add(message.tool_calls.back(), message.tool_calls.size() - 1);
  }
  if (type != "tool_result") return add_line(message.content, part_text(block));
  const std::string label = block["is_error"].boolean_or(false) ? "Error: " : "";
  results.push_back(calls.result(label + content_text(block["content"]), block["tool_use_id"]));
}

void add_message(const Json& json, std::vector<Message>& messages, CallIndex& calls) {
  if (!json.is_object()) json.reject("a message");
  Message message{parse_role(json["role"])};
  if (message.role == Role::tool) json["role"].reject("user or assistant");
  const Json content = json["content"];
  if (!content.is_string() && !content.is_array()) content.reject("a string or a list of blocks");
  // Clients may cut one turn into several messages.
  if (message.role == Role::assistant && !messages.empty() && messages.back().role == Role::assistant) {
    message = std::move(messages.back());
    messages.pop_back();
  }
  const size_t before = messages.size();
  for (const Json& block : content.is_array() ? content.items() : std::vector{content})
    add_block(block, message, messages, calls);
  if (messages.size() == before || !message.content.empty()) messages.push_back(std::move(message));
}

}  // namespace

Conversation read_conversation(Call& call, const Json& request) {
  Conversation conversation = call.defaults();
  if (const std::string system = content_text(request["system"]); !system.empty())
    conversation.messages.push_back({Role::system, system});
  const std::vector<Json> messages = list_messages(request["messages"]);
  if (messages.empty()) request["messages"].reject("a list with at least one message");
  CallIndex calls;
  for (const Json& message : messages) add_message(message, conversation.messages, calls);

  read_settings(request, conversation);
  for (const Json& tool : request["tools"].items_or_none()) {
    if (!tool.is_object()) tool.reject("a tool");
    if (const std::string type = tool["type"].string_or("custom"); type != "custom" && !tool.has("input_schema")) {
      call.leave_out(tool, type);
    } else {
      add_tool(parse_tool(tool), tool["name"], conversation);
    }
  }
  const Json choice = request["tool_choice"];
  conversation.tool_choice.parallel = !choice["disable_parallel_tool_use"].boolean_or(false);
  read_tool_choice(choice, conversation);
  conversation.response_format = read_response_format(request);
  return conversation;
}

}  // namespace tetrad::server::anthropic
