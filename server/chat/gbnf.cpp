#include "server/chat/gbnf.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>
#include <span>
#include <vector>

#include "server/support/text.h"

namespace windlass {
namespace {

constexpr std::string_view kDefines = "::=";

bool in_name(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '-' || letter == '_';
}

std::size_t quoted_length(std::string_view text, char closing) {
  std::size_t at = 1;
  while (at < text.size() && text[at] != closing) at += text[at] == '\\' && closing != '\n' ? 2 : 1;
  return std::min(at + 1, text.size());
}

std::size_t token_length(std::string_view text) {
  switch (text.front()) {
    case '"': return quoted_length(text, '"');
    case '[': return quoted_length(text, ']');
    case '{': return quoted_length(text, '}');
    case '#': return quoted_length(text, '\n');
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

// A rule's alternatives by the rule that each ends in, with that ending cut off. The others are under the empty name.
using Endings = std::map<std::string_view, std::vector<std::string>>;
using Names = std::set<std::string_view>;

// Only rules among `tails` count as endings.
Endings split_endings(Tokens body, const Names& tails, int depth = 0);

void add_alternative(Endings& into, Tokens whole, const Names& tails, int depth) {
  constexpr int kDeepestTail = 8;
  const bool is_optional = !whole.empty() && whole.back() == "?";
  const Tokens tokens = whole.first(whole.size() - (is_optional ? 1 : 0));
  std::size_t last = tokens.size();
  int nesting = 0;
  while (last > 0) {
    nesting += nesting_change(tokens[--last]);
    if (nesting >= 0) break;
  }
  Endings tail;
  if (!tokens.empty() && tails.contains(tokens.back())) {
    tail[tokens.back()] = {""};
  } else if (!tokens.empty() && tokens.back() == ")" && nesting == 0 && depth < kDeepestTail) {
    tail = split_endings(tokens.subspan(last + 1, tokens.size() - last - 2), tails, depth + 1);
  }
  if (tail.size() == tail.count("")) return into[""].push_back(translate(whole));
  const std::string head = translate(tokens.first(last));
  if (is_optional) tail[""].emplace_back();
  for (const auto& [name, middles] : tail) {
    into[name].push_back(middles == std::vector<std::string>{""} ? head : head + group(middles));
  }
}

Endings split_endings(Tokens body, const Names& tails, int depth) {
  Endings endings;
  std::size_t first = 0;
  int nesting = 0;
  for (std::size_t at = 0; at <= body.size(); ++at) {
    if (at < body.size()) nesting += nesting_change(body[at]);
    if (at < body.size() && (nesting != 0 || body[at] != "|")) continue;
    add_alternative(endings, body.subspan(first, at - first), tails, depth);
    first = at + 1;
  }
  return endings;
}

// An Earley parser keeps an item for each turn of rules that end in themselves or in each other, and gives up
// mid-reply. Rules that begin with themselves cost nothing, so such a cycle is turned around.
class Cycles {
 public:
  explicit Cycles(const std::vector<Tokens>& rules) {
    Names names;
    for (const Tokens rule : rules) {
      if (rule.size() > 1 && bodies_.emplace(rule[0], rule.subspan(2)).second) names.insert(rule[0]);
    }
    for (const auto& [name, body] : bodies_) {
      if (body.size() > kLongestBody) continue;
      for (const auto& ending : split_endings(body, names)) {
        if (ending.first.empty()) continue;
        tails_[name].push_back(ending.first);
        callers_[ending.first].push_back(name);
      }
    }
  }

  // For each rule of its cycle, a rule matches the text that leads there from `entry`. Empty if it is in no cycle.
  std::string turned_around(std::string_view entry) {
    const Names onward = reachable(entry, tails_);
    Names cycle;
    std::ranges::set_intersection(onward, reachable(entry, callers_), std::inserter(cycle, cycle.end()));
    const auto path_to = [&](std::string_view name) { return " path_" + rule_name(entry) + "__" + rule_name(name); };
    Endings paths;
    for (const std::string_view name : cycle) {
      for (const auto& [next, heads] : split_endings(bodies_.at(name), cycle)) {
        paths[next].push_back(path_to(name) + group(heads));
        work_ += paths[next].back().size();
      }
    }
    if (!paths.contains("") || work_ > kMostWork) return {};
    paths[entry].emplace_back();
    std::string lark;
    for (const auto& [name, ways] : paths) {
      lark += (name.empty() ? rule_name(entry) : path_to(name).substr(1)) + " :" + group(ways) + '\n';
    }
    return lark;
  }

 private:
  using Links = std::map<std::string_view, std::vector<std::string_view>>;

  // The result grows as the square of a cycle. Past these, rules are left as they were written.
  static constexpr std::size_t kMostWork = 1 << 19;
  static constexpr std::size_t kLongestBody = 1 << 12;

  Names reachable(std::string_view from, Links& links) {
    Names found;
    for (std::vector pending{from}; !pending.empty() && work_ <= kMostWork;) {
      const std::vector<std::string_view>& next = links[pending.back()];
      pending.pop_back();
      work_ += next.size();
      std::ranges::copy_if(next, std::back_inserter(pending), [&](auto name) { return found.insert(name).second; });
    }
    return found;
  }

  std::map<std::string_view, Tokens> bodies_;
  Links tails_;
  Links callers_;
  std::size_t work_ = 0;
};

}  // namespace

bool is_gbnf(std::string_view source) {
  const std::vector<std::string_view> tokens = split_tokens(source);
  return tokens.size() > 1 && tokens[1] == kDefines;
}

std::string gbnf_to_lark(std::string_view source) {
  const std::vector<std::string_view> tokens = split_tokens(source);
  std::vector<Tokens> rules;
  std::size_t first = 0;
  for (std::size_t at = 1; at <= tokens.size(); ++at) {
    const bool opens_rule = at + 1 < tokens.size() && tokens[at + 1] == kDefines;
    if (!opens_rule && at < tokens.size()) continue;
    rules.push_back(Tokens(tokens).subspan(first, at - first));
    first = at;
  }
  Cycles cycles(rules);
  std::string lark;
  for (const Tokens rule : rules) {
    const std::string turned = cycles.turned_around(rule[0]);
    lark += turned.empty() ? translate(rule).substr(1) + '\n' : turned;
  }
  return lark;
}

}  // namespace windlass
