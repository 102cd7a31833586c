#include "server/chat/reply_syntax.h"

#include <utility>

namespace windlass {
namespace {

constexpr std::pair<const char*, ToolFormat> kToolParsers[] = {
    {"hermes", ToolFormat::tagged},         {"qwen3_json", ToolFormat::tagged},     {"granite4", ToolFormat::tagged},
    {"llama3_json", ToolFormat::bare_json}, {"llama4_json", ToolFormat::bare_json}, {"glm4", ToolFormat::named_line},
};

}  // namespace

std::vector<std::string> tool_parser_names() {
  std::vector<std::string> names;
  for (const auto& [name, format] : kToolParsers) names.emplace_back(name);
  return names;
}

// All of these read <think> blocks.
std::vector<std::string> reasoning_parser_names() {
  return {"qwen3", "deepseek_r1", "deepseek_v3", "glm45", "glm47", "nemotron_v3", "olmo3"};
}

ReplyFormat named_reply_format(const std::string& tool_parser, const std::string& reasoning_parser) {
  ReplyFormat named{.thinks = !reasoning_parser.empty()};
  for (const auto& [name, format] : kToolParsers) {
    if (tool_parser == name) named.tools = format;
  }
  return named;
}

}  // namespace windlass
