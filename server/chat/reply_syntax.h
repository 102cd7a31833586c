// How a model writes its reasoning and its tool calls.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "graph/sampling.h"
#include "server/support/json.h"

namespace windlass {

inline constexpr std::string_view kCallOpen = "<tool_call>";
inline constexpr std::string_view kCallClose = "</tool_call>";

// How a thought is marked. A tag may be text, special tokens or both.
struct ThoughtFormat {
  std::string_view parser_names;  // for --reasoning-parser, with spaces between
  std::string_view opening;
  std::string_view closing;
  std::string_view before_answer;  // what the model writes next
  std::string_view lead;           // a character that it opens every reply with
};

inline constexpr ThoughtFormat kThinkTags{.parser_names = "qwen3 deepseek_r1 deepseek_v3 nemotron_v3 olmo3",
                                          .opening = "<think>",
                                          .closing = "</think>",
                                          .before_answer = "\n\n"};

struct ToolFormat;
class Tokenizer;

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
  const ThoughtFormat* thoughts = nullptr;
};

// Each name is one of those above, or empty.
ReplyFormat named_reply_format(const std::string& tool_parser, const std::string& reasoning_parser);

struct ReplySyntax {
  Thinking thinking = Thinking::never;
  const ToolFormat* tool_format = default_tool_format();
  std::vector<std::string> tool_names;  // with none, nothing is read as a call
  Json tool_parameters;                 // each tool's schema by its name, which types unquoted values
  bool parallel_calls = true;
  bool separates_calls = true;  // as its format does, when they are forced
  const ThoughtFormat* thoughts = &kThinkTags;
  std::string_view lead;  // a character that the reply may open with, and that is no part of it

  // The special tokens that the parser must see.
  std::vector<TokenId> parsed_specials(const Tokenizer& tokenizer) const;
  // It has the prefix, unless the model's template takes only ids of its own kind.
  std::string new_call_id(std::string_view prefix) const;
};

// Each <…> or […] becomes a piece of its own, since it may be a special token.
std::vector<std::string_view> split_at_brackets(std::string_view tags);

}  // namespace windlass
