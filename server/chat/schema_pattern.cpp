#include "server/chat/schema_pattern.h"

#include <algorithm>
#include <span>

#include "server/chat/value_forms.h"
#include "server/text.h"

namespace windlass {
namespace {

// Each is a character, an escape, a class, a count or a bracket, in Rust's spelling.
using Tokens = std::span<const std::string>;

constexpr std::size_t kMostLookaheads = 16;
constexpr std::size_t kLongestNegation = 64;

std::size_t length_through(std::string_view text, char last) { return std::min(text.find(last), text.size() - 1) + 1; }

// A character, or an escape.
std::string_view next_letter(std::string_view text) {
  std::size_t size = text.starts_with('\\') ? 2 : 1;
  if (size == 2 && text.size() > 2 && contains("pPux", text.substr(1, 1))) {
    size = text[2] == '{' ? length_through(text, '}') : text[1] == 'u' ? 6 : text[1] == 'x' ? 4 : 3;
  }
  while (size < text.size() && continues_character(text[size])) ++size;
  return text.substr(0, size);
}

bool is_shorthand(std::string_view text) {
  return text.size() > 1 && text[0] == '\\' && contains("dDwWsS", text.substr(1, 1));
}

// Escapes what is plain in JavaScript's classes and not in Rust's.
std::string take_class(std::string_view& text) {
  std::string spelled = "[";
  text.remove_prefix(1);
  for (std::string_view previous; !text.empty() && previous != "]"; text.remove_prefix(previous.size())) {
    const std::string_view letter =
        text.starts_with("[:") ? text.substr(0, length_through(text, ']')) : next_letter(text);
    const bool is_no_range = letter == "-" && (is_shorthand(previous) || is_shorthand(text.substr(1)));
    spelled.append(is_no_range || letter == "[" || letter == "&" || letter == "~" ? "\\" : "").append(letter);
    previous = letter;
  }
  return spelled == "[^]" ? "[\\s\\S]" : spelled;
}

std::vector<std::string> split_tokens(std::string_view text) {
  std::vector<std::string> tokens;
  while (!text.empty()) {
    if (text.starts_with('[')) {
      tokens.push_back(take_class(text));
      continue;
    }
    const std::size_t digits = text.starts_with('{') ? text.find_first_not_of("0123456789,", 1) : 0;
    const bool is_count = digits > 1 && digits < text.size() && text[digits] == '}';
    const std::string_view token = is_count ? text.substr(0, digits + 1) : next_letter(text);
    text.remove_prefix(token.size());
    if (token == "{" || token == "}") {
      tokens.push_back('\\' + std::string(token));
    } else {
      tokens.push_back(token == "\\A" ? "^" : token == "\\Z" ? "$" : replace_all(token, "{,", "{0,"));
    }
  }
  return tokens;
}

bool is_one_character(const std::string& token) {
  return token.front() != '{' && !contains("()|^$*+?", token) && token != "\\b" && token != "\\B" &&
         !(token.size() == 2 && token[0] == '\\' && token[1] >= '1' && token[1] <= '9');
}

bool opens(Tokens tokens, std::string_view text) {
  return tokens.size() >= text.size() && join(tokens.first(text.size()), "") == text;
}

// Where the first `wanted` outside any brackets is, or the end.
std::size_t find_outside(Tokens tokens, std::string_view wanted) {
  int depth = 0;
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    if (depth == 0 && tokens[at] == wanted) return at;
    depth += tokens[at] == "(" ? 1 : tokens[at] == ")" ? -1 : 0;
  }
  return tokens.size();
}

bool has_rust_form(Tokens tokens) {
  for (; !tokens.empty(); tokens = tokens.subspan(1)) {
    const bool is_assertion = tokens[0].front() == '\\' && (!is_one_character(tokens[0]) || tokens[0] == "\\k");
    if (is_assertion || opens(tokens, "(?=") || opens(tokens, "(?!") || opens(tokens, "(?<=") ||
        opens(tokens, "(?<!")) {
      return false;
    }
  }
  return true;
}

std::string other_than(const std::string& token) {
  return token == "." ? "\\n" : token == "-" ? "[^-]" : "[^" + token + ']';
}

// The strings that do not begin with a match, for the shapes that validators use.
std::optional<std::string> negate(Tokens tokens) {
  if (opens(tokens, "^")) tokens = tokens.subspan(1);
  if (tokens.size() == 3 && is_one_character(tokens[0]) && opens(tokens.subspan(1), "*$")) return other_than(tokens[0]);
  const bool is_anywhere = opens(tokens, ".*");
  const Tokens run = tokens.subspan(is_anywhere ? 2 : 0);
  if (run.empty() || run.size() > kLongestNegation || !std::ranges::all_of(run, is_one_character)) return std::nullopt;
  if (is_anywhere) {
    const std::string other = other_than(run[0]);
    if (run.size() == 1) return '^' + other + "*$";
    if (run.size() == 2 && run[0] == run[1]) return "^(?:" + run[0] + '?' + other + ")*" + run[0] + "?$";
    return std::nullopt;
  }
  std::string rest;
  for (std::size_t at = run.size(); at-- > 0;) {
    rest = "(?:" + other_than(run[at]) + "[\\s\\S]*" + (rest.empty() ? "" : '|' + run[at] + rest) + ")?";
  }
  return '^' + rest + '$';
}

}  // namespace

std::vector<std::string> translate_pattern(std::string_view pattern, bool lenient) {
  const std::vector<std::string> whole = split_tokens(pattern);
  const bool is_anchored = opens(whole, "^") && find_outside(whole, "|") == whole.size();
  std::vector<std::string> patterns(1);
  Tokens rest = Tokens(whole).subspan(is_anchored ? 1 : 0);
  for (std::size_t count = 0; is_anchored && count < kMostLookaheads && (opens(rest, "(?=") || opens(rest, "(?!"));
       ++count) {
    const Tokens inside = rest.subspan(3, find_outside(rest.subspan(3), ")"));
    const bool is_whole = inside.size() + 3 < rest.size() && has_rust_form(inside);
    const std::optional<std::string> own = rest[2] == "=" ? "^(?:" + join(inside, "") + ')' : negate(inside);
    if (!is_whole || (!own && !lenient)) break;
    if (own) patterns.push_back(*own);
    rest = rest.subspan(inside.size() + 4);
  }
  patterns.front() = (is_anchored ? "^" : "") + join(rest, "");
  if (lenient && !has_rust_form(rest)) patterns.erase(patterns.begin());
  return patterns;
}

std::vector<std::string> literal_matches(std::string_view pattern) {
  if (pattern.size() < 2 || !pattern.starts_with('^') || !pattern.ends_with('$')) return {};
  std::string_view inside = pattern.substr(1, pattern.size() - 2);
  const bool is_group = inside.starts_with('(') && inside.ends_with(')');
  if (is_group) inside = inside.substr(0, inside.size() - 1).substr(inside.starts_with("(?:") ? 3 : 1);
  const std::string choices = is_group ? std::string(inside) : replace_all(replace_all(inside, "|", "|?"), "$|?^", "|");
  std::vector<std::string> matches(1);
  for (const std::string& token : split_tokens(choices)) {
    const bool is_escaped =
        token.size() == 2 && token[0] == '\\' && std::ispunct(static_cast<unsigned char>(token[1])) != 0;
    if (token == "|") {
      matches.emplace_back();
    } else if (is_escaped || (is_one_character(token) && !contains(".[\\", token.substr(0, 1)))) {
      matches.back() += token.substr(is_escaped ? 1 : 0);
    } else {
      return {};
    }
  }
  return matches;
}

std::optional<std::string> pattern_of_names(const Json& names) {
  const Json& least = keyword(names, "minLength");
  const Json& most = keyword(names, "maxLength");
  const bool has_lengths = !least.is_null() || !most.is_null();
  if (names.contains("not") || names.contains("allOf")) return std::nullopt;
  if (keyword(names, "pattern").is_string()) {
    return has_lengths ? std::nullopt : std::optional(names.at("pattern").get<std::string>());
  }
  if (keyword(names, "format") == "uuid") return "^[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$";
  if (!has_lengths || names.contains("format")) return std::nullopt;
  return "^.{" + (least.is_null() ? "0" : dump(least)) + ',' + (most.is_null() ? "" : dump(most)) + "}$";
}

}  // namespace windlass
