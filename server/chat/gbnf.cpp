#include "server/chat/gbnf.h"

#include <algorithm>
#include <cctype>
#include <vector>

#include "server/text.h"

namespace windlass {
namespace {

constexpr std::string_view kDefines = "::=";

bool in_name(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '-' || letter == '_';
}

std::size_t length_through(std::string_view text, char closing) {
  std::size_t at = 1;
  while (at < text.size() && text[at] != closing) at += text[at] == '\\' && closing != '\n' ? 2 : 1;
  return std::min(at + 1, text.size());
}

std::size_t token_length(std::string_view text) {
  switch (text.front()) {
    case '"': return length_through(text, '"');
    case '[': return length_through(text, ']');
    case '{': return length_through(text, '}');
    case '#': return length_through(text, '\n');
    default: break;
  }
  if (text.starts_with(kDefines)) return kDefines.size();
  return std::max<std::size_t>(1, std::ranges::find_if_not(text, in_name) - text.begin());
}

std::vector<std::string_view> split_tokens(std::string_view source) {
  std::vector<std::string_view> tokens;
  for (source = trim_left(source); !source.empty(); source = trim_left(source)) {
    const std::size_t length = token_length(source);
    if (source.front() != '#') tokens.push_back(source.substr(0, length));
    source.remove_prefix(length);
  }
  return tokens;
}

// In Lark, a capital would make the rule a terminal.
std::string rule_name(std::string_view name) {
  if (name == "root") return "start";
  std::string lowered = "rule_";
  for (const unsigned char letter : name) {
    if (std::isupper(letter) != 0) lowered += '_';
    lowered += static_cast<char>(std::tolower(letter));
  }
  return lowered;
}

// Escapes what is plain in a GBNF class but not in a regular expression's.
std::string character_class(std::string_view token) {
  std::string regex = "/[";
  for (std::size_t at = 1; at < token.size(); ++at) {
    if (contains("/[&~", token.substr(at, 1))) regex += '\\';
    if (token[at] == '\\' && at + 1 < token.size()) regex += token[at++];
    regex += token[at];
  }
  return regex + '/';
}

std::string translate(std::string_view token) {
  if (token == kDefines) return ":";
  if (token == ".") return "/(?s:.)/";
  if (token.front() == '[') return character_class(token);
  return in_name(token.front()) ? rule_name(token) : std::string(token);
}

}  // namespace

bool is_gbnf(std::string_view source) {
  const std::vector<std::string_view> tokens = split_tokens(source);
  return tokens.size() > 1 && tokens[1] == kDefines;
}

std::string gbnf_to_lark(std::string_view source) {
  const std::vector<std::string_view> tokens = split_tokens(source);
  std::string lark;
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    const bool opens_rule = at + 1 < tokens.size() && tokens[at + 1] == kDefines;
    lark += (opens_rule ? '\n' : ' ') + translate(tokens[at]);
  }
  return lark + '\n';
}

}  // namespace windlass
