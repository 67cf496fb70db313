// The wording here is OpenAI's, from the Harmony format (Apache-2.0). The model knows these tools by it.

#include "chat/harmony/harmony.h"

namespace tetrad::harmony {
namespace {

constexpr std::string_view kBrowser = R"(## browser

// Tool for browsing.
// The `cursor` appears in brackets before each browsing display: `[{cursor}]`.
// Cite information from the tool using the following format:
// `【{cursor}†L{line_start}(-L{line_end})?】`, for example: `【6†L9-L11】` or `【8†L3】`.
// Do not quote more than 10 words directly from the tool output.
// sources=web (default: web)
namespace browser {

)";

constexpr std::string_view kPythonDeclaration =
    "## python\n\nUse this tool to execute Python code in your chain of thought. The code will not be shown to the "
    "user. This tool "
    "should be used for internal reasoning, but not for code that is intended to be visible to the user (e.g. when "
    "creating plots, "
    "tables, or files).\n\nWhen you send a message containing Python code to python, it will be executed in a stateful "
    "Jupyter "
    "notebook environment. python will respond with the output of the execution or time out after 120.0 seconds. The "
    "drive at "
    "'/mnt/data' can be used to save and persist user files. Internet access for this session is UNKNOWN. Depends on "
    "the cluster.\n\n";

Tool browser_tool(const std::string& name, const char* description, const std::string& schema) {
  return {"browser." + name, description,
          Json::parse(R"({"type": "object", "additionalProperties": false, )" + schema + "}", name)};
}

}  // namespace

std::span<const Tool> browser_tools() {
  static const std::vector<Tool> kTools = {
      browser_tool("search", "Searches for information related to `query` and displays `topn` results.",
                   R"("required": ["query"], "properties": {"query": {"type": "string"},
                   "topn": {"type": "number", "default": 10}, "source": {"type": "string"}})"),
      browser_tool("open",
                   "Opens the link `id` from the page indicated by `cursor` starting at line number `loc`, showing "
                   "`num_lines` lines.\n"
                   "Valid link ids are displayed with the formatting: `【{id}†.*】`.\n"
                   "If `cursor` is not provided, the most recent page is implied.\n"
                   "If `id` is a string, it is treated as a fully qualified URL associated with `source`.\n"
                   "If `loc` is not provided, the viewport will be positioned at the beginning of the document or "
                   "centered on the most "
                   "relevant passage, if available.\n"
                   "Use this function without `id` to scroll to a new location of an opened page.",
                   R"("properties": {"id": {"type": ["number", "string"], "default": -1},
                   "cursor": {"type": "number", "default": -1}, "loc": {"type": "number", "default": -1},
                   "num_lines": {"type": "number", "default": -1}, "view_source": {"type": "boolean", "default": false},
                   "source": {"type": "string"}})"),
      browser_tool("find", "Finds exact matches of `pattern` in the current page, or the page given by `cursor`.",
                   R"("required": ["pattern"], "properties": {"pattern": {"type": "string"},
                   "cursor": {"type": "number", "default": -1}})"),
  };
  return kTools;
}

std::string builtin_declarations(const Conversation& conversation) {
  std::string text;
  if (conversation.browser) {
    text += kBrowser;
    for (Tool tool : browser_tools()) {
      tool.name.erase(0, tool.name.find('.') + 1);
      text += typescript_declaration(tool);
    }
    text += "} // namespace browser\n\n";
  }
  if (conversation.python) text += kPythonDeclaration;
  return text;
}

}  // namespace tetrad::harmony
