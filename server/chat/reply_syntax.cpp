#include "server/chat/reply_syntax.h"

#include <algorithm>

#include "server/chat/tool_format.h"
#include "server/support/text.h"

namespace windlass {
namespace {

void add_names(std::vector<std::string>& names, std::string_view more) {
  for (const std::string& name : split(more, ' ')) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
}

bool lists(std::string_view names, const std::string& name) { return std::ranges::count(split(names, ' '), name) > 0; }

}  // namespace

const std::vector<const ToolFormat*>& tool_formats() {
  static const std::vector formats{&kQwenXml,        &kGlmPairs,     &kTaggedJson,  &kHarmony,   &kGemmaCalls,
                                   &kMistralWithIds, &kMistralNamed, &kMistralList, &kPhiTagged, &kPhiFunctools,
                                   &kGraniteList,    &kBareJson,     &kNamedLine};
  return formats;
}

const ToolFormat* default_tool_format() { return &kTaggedJson; }

std::vector<std::string> tool_parser_names() {
  std::vector<std::string> names;
  for (const ToolFormat* format : tool_formats()) add_names(names, format->parser_names);
  return names;
}

std::vector<std::string> reasoning_parser_names() {
  std::vector<std::string> names;
  for (const ToolFormat* format : tool_formats()) add_names(names, format->thoughts->parser_names);
  return names;
}

ReplyFormat named_reply_format(const std::string& tool_parser, const std::string& reasoning_parser) {
  ReplyFormat named;
  for (const ToolFormat* format : tool_formats()) {
    const bool names_thoughts = lists(format->thoughts->parser_names, reasoning_parser);
    if (names_thoughts) named.thoughts = format->thoughts;
    if (lists(format->parser_names, tool_parser) || (names_thoughts && format->at_reply != nullptr)) {
      named.tools = format;
    }
  }
  return named;
}

std::vector<TokenId> ReplySyntax::parsed_specials(const Tokenizer& tokenizer) const {
  std::string tags = std::string(thoughts->opening).append(thoughts->closing);
  if (!tool_names.empty() || tool_format->at_reply != nullptr) {
    tags.append(tool_format->opening).append(tool_format->other_opening);
    tags.append(tool_format->closing).append(tool_format->inner_tags);
  }
  std::vector<TokenId> tokens;
  for (const std::string_view piece : split_at_brackets(tags)) {
    if (const std::optional<TokenId> token = tokenizer.find_special(piece)) tokens.push_back(*token);
  }
  return tokens;
}

std::string ReplySyntax::new_call_id(std::string_view prefix) const {
  return tool_format->id_length > 0 ? random_id("").substr(0, tool_format->id_length) : random_id(prefix);
}

std::vector<std::string_view> split_at_brackets(std::string_view tags) {
  std::vector<std::string_view> pieces;
  while (!tags.empty()) {
    const std::size_t last = tags.find_first_of(">]");
    pieces.push_back(
        tags.substr(0, std::min(tags.find_first_of("<[", 1), last == std::string_view::npos ? last : last + 1)));
    tags.remove_prefix(pieces.back().size());
  }
  return pieces;
}

}  // namespace windlass
