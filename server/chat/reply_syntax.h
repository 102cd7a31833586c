// How a model writes its reasoning and its tool calls.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "server/json.h"

namespace windlass {

inline constexpr std::string_view kThinkOpen = "<think>";
inline constexpr std::string_view kThinkClose = "</think>";
inline constexpr std::string_view kCallOpen = "<tool_call>";
inline constexpr std::string_view kCallClose = "</tool_call>";

struct ToolFormat;

// Every format, in the order in which templates are tried against them.
const std::vector<const ToolFormat*>& tool_formats();
// For a model that was taught none.
const ToolFormat* default_tool_format();

enum class Thinking : std::uint8_t {
  never,
  possible,  // the reply may open a think block
  begun,     // the prompt has opened one
  resumed,   // and has written some of it
};

// What --tool-call-parser and --reasoning-parser take: vLLM's names, where it has one for the format.
std::vector<std::string> tool_parser_names();
std::vector<std::string> reasoning_parser_names();

// What a server has been told of its model's replies, which outranks what the chat template shows.
struct ReplyFormat {
  const ToolFormat* tools = nullptr;
  bool thinks = false;
};

// Each name is one of those above, or empty.
ReplyFormat named_reply_format(const std::string& tool_parser, const std::string& reasoning_parser);

struct ReplySyntax {
  Thinking thinking = Thinking::never;
  const ToolFormat* tool_format = default_tool_format();
  std::vector<std::string> tool_names;  // with none, nothing is read as a call
  Json tool_parameters;                 // each tool's schema by its name, which types unquoted values
  bool parallel_calls = true;
  std::string_view call_separator = "\n";  // between forced calls
};

}  // namespace windlass
