#include "server/chat/schema_pattern.h"

#include <algorithm>
#include <span>
#include <utility>

#include "server/chat/value_forms.h"
#include "server/support/text.h"

namespace windlass {
namespace {

// Each is a character, an escape, a class, a count or a bracket, in Rust's spelling.
using PatternParts = std::span<const std::string>;
using Texts = std::vector<std::string>;

constexpr std::size_t kMostLookaheads = 16;
constexpr std::size_t kLongestListed = 1024;
constexpr std::size_t kMostListed = 64;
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

std::vector<std::string> split_pattern(std::string_view text) {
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

bool opens(PatternParts tokens, std::string_view text) {
  return tokens.size() >= text.size() && join(tokens.first(text.size()), "") == text;
}

// Where the first `wanted` outside any brackets is, or the end.
std::size_t find_outside(PatternParts tokens, std::string_view wanted) {
  int depth = 0;
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    if (depth == 0 && tokens[at] == wanted) return at;
    depth += tokens[at] == "(" ? 1 : tokens[at] == ")" ? -1 : 0;
  }
  return tokens.size();
}

bool has_rust_form(PatternParts tokens) {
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
std::optional<std::string> negate(PatternParts tokens) {
  if (opens(tokens, "^")) tokens = tokens.subspan(1);
  if (tokens.size() == 3 && is_one_character(tokens[0]) && opens(tokens.subspan(1), "*$")) return other_than(tokens[0]);
  const bool is_anywhere = opens(tokens, ".*");
  const PatternParts run = tokens.subspan(is_anywhere ? 2 : 0);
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

// These give every string that matches, or none if there are many.

Texts matches_of_character(const std::string& token) {
  const bool is_escaped =
      token.size() == 2 && token[0] == '\\' && std::ispunct(static_cast<unsigned char>(token[1])) != 0;
  if (is_escaped) return {token.substr(1)};
  if (!is_one_character(token) || token == "." || contains(token, "\\")) return {};
  if (token.front() != '[') return {token};
  Texts letters;
  for (std::size_t at = 1; at + 1 < token.size(); ++at) {
    if (std::isalnum(static_cast<unsigned char>(token[at])) == 0 && token[at] != '_') return {};
    const int first = static_cast<unsigned char>(token[at]);
    if (token[at + 1] == '-' && at + 3 < token.size()) at += 2;
    for (int letter = first; letter <= token[at]; ++letter) letters.emplace_back(1, static_cast<char>(letter));
  }
  return letters;
}

Texts matches_of_any(PatternParts tokens, Texts (*matches_of_one)(PatternParts)) {
  Texts matches;
  for (std::size_t first = 0; first <= tokens.size();) {
    const PatternParts choice = tokens.subspan(first, find_outside(tokens.subspan(first), "|"));
    const Texts more = matches_of_one(choice);
    if (more.empty() || matches.size() + more.size() > kMostListed) return {};
    matches.insert(matches.end(), more.begin(), more.end());
    first += choice.size() + 1;
  }
  return matches;
}

Texts matches_of_sequence(PatternParts tokens) {
  Texts matches(1);
  while (!tokens.empty()) {
    const std::size_t start = opens(tokens, "(?:") ? 3 : opens(tokens, "(") ? 1 : 0;
    const std::size_t end = start == 0 ? 0 : start + find_outside(tokens.subspan(start), ")");
    if (end == tokens.size()) return {};
    Texts endings = start == 0 ? matches_of_character(tokens[0])
                               : matches_of_any(tokens.subspan(start, end - start), matches_of_sequence);
    if (endings.empty() || matches.size() * endings.size() > kMostListed) return {};
    const bool is_optional = opens(tokens.subspan(end + 1), "?");
    tokens = tokens.subspan(end + (is_optional ? 2 : 1));
    if (is_optional) endings.emplace_back();
    for (const std::string& head : std::exchange(matches, {})) {
      for (const std::string& ending : endings) matches.push_back(head + ending);
    }
  }
  return matches;
}

}  // namespace

std::vector<std::string> translate_pattern(std::string_view pattern, bool lenient) {
  const std::vector<std::string> whole = split_pattern(pattern);
  const bool is_anchored = opens(whole, "^") && find_outside(whole, "|") == whole.size();
  std::vector<std::string> patterns(1);
  PatternParts rest = PatternParts(whole).subspan(is_anchored ? 1 : 0);
  for (std::size_t count = 0; is_anchored && count < kMostLookaheads && (opens(rest, "(?=") || opens(rest, "(?!"));
       ++count) {
    const PatternParts inside = rest.subspan(3, find_outside(rest.subspan(3), ")"));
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
  const Texts whole = pattern.size() <= kLongestListed ? split_pattern(pattern) : Texts();
  return matches_of_any(whole, [](PatternParts choice) {
    const bool is_anchored = choice.size() > 1 && choice.front() == "^" && choice.back() == "$";
    return is_anchored ? matches_of_sequence(choice.subspan(1, choice.size() - 2)) : Texts();
  });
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
