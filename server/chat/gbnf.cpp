#include "server/chat/gbnf.h"

#include <algorithm>
#include <cctype>
#include <span>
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

// In Lark, a capital would make the rule a terminal, and a hyphen is an underscore. No two names become one.
std::string rule_name(std::string_view name) {
  if (name == "root") return "start";
  std::string lowered = "rule_";
  for (const unsigned char letter : name) {
    if (std::islower(letter) == 0 && std::isdigit(letter) == 0) lowered += '_';
    lowered += letter == '_' ? '0' : letter == '-' ? '1' : static_cast<char>(std::tolower(letter));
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

using Tokens = std::span<const std::string_view>;

std::string translate(Tokens tokens) {
  std::string lark;
  for (const std::string_view token : tokens) lark += ' ' + translate(token);
  return lark;
}

int nesting_change(std::string_view token) { return token == "(" ? 1 : token == ")" ? -1 : 0; }

std::string group(const std::vector<std::string>& alternatives) { return " (" + join(alternatives, " |") + " )"; }

// A rule's alternatives: those that end in the rule itself, with that ending cut off, and the others.
struct TailCalls {
  std::vector<std::string> loops;
  std::vector<std::string> exits;
};

TailCalls split_tail_calls(Tokens body, std::string_view name, int depth);

void add_alternative(TailCalls& into, Tokens whole, std::string_view name, int depth) {
  constexpr int kDeepestTail = 8;
  const bool is_optional = !whole.empty() && whole.back() == "?";
  const Tokens tokens = whole.first(whole.size() - (is_optional ? 1 : 0));
  std::size_t last = tokens.size();
  int nesting = 0;
  while (last > 0) {
    nesting += nesting_change(tokens[--last]);
    if (nesting >= 0) break;
  }
  TailCalls tail;
  if (!tokens.empty() && tokens.back() == name) {
    tail.loops = {""};
  } else if (!tokens.empty() && tokens.back() == ")" && nesting == 0 && depth < kDeepestTail) {
    tail = split_tail_calls(tokens.subspan(last + 1, tokens.size() - last - 2), name, depth + 1);
  }
  if (tail.loops.empty()) return into.exits.push_back(translate(whole));
  const std::string head = translate(tokens.first(last));
  if (is_optional) tail.exits.emplace_back();
  into.loops.push_back(tail.loops == std::vector<std::string>{""} ? head : head + group(tail.loops));
  if (!tail.exits.empty()) into.exits.push_back(head + group(tail.exits));
}

TailCalls split_tail_calls(Tokens body, std::string_view name, int depth) {
  TailCalls calls;
  std::size_t first = 0;
  int nesting = 0;
  for (std::size_t at = 0; at <= body.size(); ++at) {
    if (at < body.size()) nesting += nesting_change(body[at]);
    if (at < body.size() && (nesting != 0 || body[at] != "|")) continue;
    add_alternative(calls, body.subspan(first, at - first), name, depth);
    first = at + 1;
  }
  return calls;
}

// An Earley parser keeps an item for each turn of a rule that ends in itself, and gives up mid-reply. A loop is free.
std::string translate_rule(Tokens rule) {
  if (rule.size() < 2) return translate(rule);
  const TailCalls calls = split_tail_calls(rule.subspan(2), rule[0], 0);
  const bool is_loop = !calls.loops.empty() && !calls.exits.empty();
  return translate(rule[0]) + " :" +
         (is_loop ? group(calls.loops) + '*' + group(calls.exits) : translate(rule.subspan(2)));
}

}  // namespace

bool is_gbnf(std::string_view source) {
  const std::vector<std::string_view> tokens = split_tokens(source);
  return tokens.size() > 1 && tokens[1] == kDefines;
}

std::string gbnf_to_lark(std::string_view source) {
  const std::vector<std::string_view> tokens = split_tokens(source);
  std::string lark;
  std::size_t first = 0;
  for (std::size_t at = 1; at <= tokens.size(); ++at) {
    const bool opens_rule = at + 1 < tokens.size() && tokens[at + 1] == kDefines;
    if (!opens_rule && at < tokens.size()) continue;
    lark += translate_rule(Tokens(tokens).subspan(first, at - first)) + '\n';
    first = at;
  }
  return lark;
}

}  // namespace windlass
