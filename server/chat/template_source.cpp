#include "server/chat/template_source.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>
#include <vector>

#include "server/support/text.h"

namespace windlass {
namespace {

constexpr std::string_view kRemainder = " windlass_remainder(";

bool in_word(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_'; }

std::string_view next_token(std::string_view text) {
  if (text.front() == '"' || text.front() == '\'') {
    std::size_t end = 1;
    while (end < text.size() && text[end] != text.front()) end += text[end] == '\\' ? 2 : 1;
    return text.substr(0, end + 1);
  }
  if (text.starts_with("**") || text.starts_with("//")) return text.substr(0, 2);
  return text.substr(0, std::max<std::size_t>(1, std::ranges::find_if_not(text, in_word) - text.begin()));
}

// Copies the inside of one tag. minijinja's `%` takes only numbers, so `a % b` becomes a call.
class TagWriter {
 public:
  explicit TagWriter(std::string& out) : out_(out), products_{{out.size()}} {}

  // Returns what follows, from the tag's end on.
  std::string_view copy(std::string_view text, std::string_view end) {
    while (!text.empty() && !(products_.size() == 1 && ends_tag(text, end))) {
      const std::string_view token = next_token(text);
      trim(token).empty() ? void(out_ += token) : add(token, end == "%}" && previous_.empty());
      text.remove_prefix(token.size());
    }
    close_call();
    return text;
  }

 private:
  // A run of operands joined by *, /, // and %. There is one for each open bracket.
  struct Product {
    std::size_t start;
    bool in_call = false;
  };

  static bool ends_tag(std::string_view text, std::string_view end) {
    return text.substr(text.front() == '-' || text.front() == '+' ? 1 : 0).starts_with(end);
  }

  void close_call() {
    if (std::exchange(products_.back().in_call, false)) out_ += ") ";
  }

  bool binds_looser(std::string_view token) const {
    constexpr std::array<std::string_view, 6> kWords{"and", "or", "not", "in", "if", "else"};
    if (token == "-" || token == "+") return !contains(" * / // ** % ", ' ' + std::string(previous_) + ' ');
    if (token.size() == 1 && contains(",:=<>!~", token)) return true;
    return previous_ != "." && previous_ != "is" && std::ranges::count(kWords, token) > 0;
  }

  void add(std::string_view token, bool names_statement) {
    const bool is_sign = token == "-" && products_.back().start == out_.find_last_not_of(kWhitespace) + 1;
    const bool ends_product = names_statement || (!is_sign && binds_looser(token));
    const bool closes = token == ")" || token == "]" || token == "}";
    if (ends_product || closes || token == "*" || token == "/" || token == "//" || token == "%") close_call();
    if (token == "%") {
      out_.insert(products_.back().start, kRemainder);
      products_.back().in_call = true;
    }
    // transformers' generation blocks only mark text for training.
    out_ += token == "%"                                  ? ","
            : names_statement && token == "generation"    ? "if true"
            : names_statement && token == "endgeneration" ? "endif"
                                                          : token;
    if (ends_product) products_.back().start = out_.size();
    if (closes && products_.size() > 1) products_.pop_back();
    if (token == "(" || token == "[" || token == "{") products_.push_back({out_.size()});
    previous_ = token;
  }

  std::string& out_;
  std::vector<Product> products_;
  std::string_view previous_;
};

}  // namespace

std::string for_minijinja(std::string_view source) {
  std::string out;
  const auto copy = [&](std::size_t count) {
    out += source.substr(0, count);
    source.remove_prefix(std::min(count, source.size()));
  };
  while (!source.empty()) {
    if (source.starts_with("{#")) {
      copy(source.find("#}"));
    } else if (source.starts_with("{{") || source.starts_with("{%")) {
      const std::string_view end = source[1] == '{' ? "}}" : "%}";
      copy(source.substr(2, 1) == "-" || source.substr(2, 1) == "+" ? 3 : 2);
      if (end == "%}" && trim_left(source).starts_with("raw")) {
        copy(source.find("endraw"));
      } else {
        source = TagWriter(out).copy(source, end);
      }
    } else {
      copy(source.find('{', 1));
    }
  }
  return out;
}

}  // namespace windlass
