#include "server/chat/reply_syntax.h"

#include "server/chat/tool_format.h"
#include "server/text.h"

namespace windlass {

const std::vector<const ToolFormat*>& tool_formats() {
  static const std::vector formats{&kQwenXml, &kGlmPairs, &kTaggedJson, &kGraniteList, &kBareJson, &kNamedLine};
  return formats;
}

const ToolFormat* default_tool_format() { return &kTaggedJson; }

std::vector<std::string> tool_parser_names() {
  std::vector<std::string> names;
  for (const ToolFormat* format : tool_formats()) {
    for (const std::string& name : split(format->parser_names, ' ')) names.push_back(name);
  }
  return names;
}

// All of these read <think> blocks.
std::vector<std::string> reasoning_parser_names() {
  return {"qwen3", "deepseek_r1", "deepseek_v3", "glm45", "glm47", "nemotron_v3", "olmo3"};
}

ReplyFormat named_reply_format(const std::string& tool_parser, const std::string& reasoning_parser) {
  ReplyFormat named{.thinks = !reasoning_parser.empty()};
  for (const ToolFormat* format : tool_formats()) {
    for (const std::string& name : split(format->parser_names, ' ')) {
      if (name == tool_parser) named.tools = format;
    }
  }
  return named;
}

}  // namespace windlass
