#include "server/flags/toml_migration.h"

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <utility>

#include "server/support/json.h"
#include "server/support/text.h"

namespace windlass {
namespace {

constexpr std::string_view kQuotes = "\"'`";

std::string_view before_comment(std::string_view text) { return trim(text.substr(0, text.find('#'))); }

std::string unquoted(std::string_view name) { return replace_all(replace_all(trim(name), "\"", ""), "'", ""); }

// Takes the word that `text` opens with. Nothing, if it opens a quote that never closes.
std::optional<std::string> take_word(std::string_view& text, std::string_view separators) {
  const std::string mark(text.substr(0, 1));
  const bool is_quoted = contains(kQuotes, mark);
  std::size_t end = is_quoted ? text.find(mark, 1) : text.find_first_of(std::string(separators) + '#');
  while (is_quoted && end < text.size() - 1 && (text[end - 1] == '\\' || !contains(", \t#", text.substr(end + 1, 1)))) {
    end = text.find(mark, end + 1);
  }
  if (is_quoted && end == std::string_view::npos) return std::nullopt;
  std::string word(is_quoted ? replace_all(text.substr(1, end - 1), '\\' + mark, mark) : trim(text.substr(0, end)));
  text = trim_left(text.substr(std::min(end, text.size()) + (is_quoted ? 1 : 0)));
  if (text.starts_with(',')) text = trim_left(text.substr(1));
  return word;
}

// Commas part words if there are any, and otherwise spaces do. What cannot be read is left for the parser to name.
std::string quote_words(const std::string& value) {
  std::string_view rest = value;
  if (rest.starts_with('{')) return dump(rest.substr(0, rest.rfind('}') + 1));
  const bool is_list = rest.starts_with('[');
  if (is_list && !contains(rest, "]")) return value;
  if (is_list) rest = trim(rest.substr(1, rest.rfind(']') - 1));
  const std::string_view separators = is_list || contains(before_comment(rest), ",") ? "," : " \t";
  Json words = Json::array();
  while (!rest.empty() && !rest.starts_with('#')) {
    const std::optional<std::string> word = take_word(rest, separators);
    if (!word) return value;
    words.push_back(*word);
  }
  return words.empty() && !is_list ? "''" : dump(words);
}

class Migration {
 public:
  Migration(const std::string& text, const KindOfKey& kind_of, bool (*is_toml)(const std::string&))
      : lines_(split(text, '\n')), kind_of_(kind_of), is_toml_(is_toml) {}

  std::string run() {
    for (; at_ < lines_.size(); ++at_) {
      const std::string line(trim(lines_[at_]));
      if (line.starts_with('[')) {
        open_section(line);
      } else if (in_object_) {
        if (const std::size_t equals = line.find('='); equals != std::string::npos)
          whole_value(line.substr(equals + 1));
      } else if (line.size() < 3 || line.starts_with(';') || line.starts_with('#')) {
        lines_[at_].clear();
      } else {
        read_assignment(line);
      }
    }
    for (const Assignment& each : assignments_) lines_[each.line] = dump(each.key) + " = " + each.value;
    return join(lines_, "\n");
  }

 private:
  struct Assignment {
    std::string key;
    std::string value;
    std::size_t line;
  };

  bool names_object(std::string_view path) const {
    return kind_of_(unquoted(path.substr(0, path.find_first_of(".]")))) == ValueKind::object;
  }

  // Sections mean nothing, but for one that is a flag's value.
  void open_section(std::string_view header) {
    in_object_ = names_object(header.substr(std::min(header.find_first_not_of('['), header.size())));
    if (!in_object_ && contains(header, "]")) lines_[at_] = "[section_" + std::to_string(at_) + ']';
    follows_assignment_ = false;
  }

  // Moves to the last line of the TOML value that begins so, if there is one.
  std::optional<std::string> whole_value(std::string value) {
    const std::string_view start = trim_left(value).substr(0, 3);
    const bool may_go_on = start.starts_with('[') || start.starts_with('{') || start == R"(""")" || start == "'''";
    for (std::size_t last = at_; !is_toml_("key = " + value);) {
      if (!may_go_on || ++last == lines_.size()) return std::nullopt;
      value += '\n' + lines_[last];
    }
    at_ += std::ranges::count(value, '\n');
    return value;
  }

  std::string read_value(std::string value, ValueKind kind) {
    const std::size_t first = at_;
    // A word that TOML would take for a number or a date is still a word to a flag that takes text.
    const std::optional<std::string> whole = whole_value(value);
    const bool is_bare = whole && whole->substr(0, whole->find('#')).find_first_of(kQuotes) == std::string::npos;
    if (whole && (kind != ValueKind::text || !is_bare || at_ > first)) return *whole;
    while (value.starts_with('[') && !contains(value, "]") && at_ + 1 < lines_.size()) {
      value = std::string(before_comment(value)).append(trim(lines_[++at_]));
    }
    return quote_words(value) + std::string(at_ - first, '\n');
  }

  void read_assignment(const std::string& line) {
    const std::size_t first = at_;
    const std::size_t equals = before_comment(line).find('=');
    const std::string path = unquoted(before_comment(line).substr(0, equals));
    const std::string key = path.substr(path.rfind('.') + 1);
    const std::string written(equals == std::string::npos ? "true" : trim(line.substr(equals + 1)));
    if ((key != path && names_object(path)) || (kind_of_(key) == ValueKind::no_such_flag && written.starts_with('{'))) {
      whole_value(written);
      return;
    }
    if (equals == std::string::npos && kind_of_(key) == ValueKind::no_such_flag) {
      throw std::invalid_argument("line " + std::to_string(at_ + joined_ + 1) +
                                  " is not a flag; write each as flag = value");
    }
    std::string value = read_value(written, kind_of_(key));
    lines_.erase(lines_.begin() + first + 1, lines_.begin() + at_ + 1);
    joined_ += std::exchange(at_, first) - first;
    lines_[at_].clear();

    // A key repeated at once adds to its list. Later, it replaces it.
    if (follows_assignment_ && assignments_.back().key == key) {
      value = '[' + assignments_.back().value + "\n, " + value + "\n]";
    }
    std::erase_if(assignments_, [&](const Assignment& earlier) { return earlier.key == key; });
    assignments_.push_back({key, value, at_});
    follows_assignment_ = true;
  }

  std::vector<std::string> lines_;
  const KindOfKey& kind_of_;
  bool (*is_toml_)(const std::string&);
  std::size_t at_ = 0;
  std::size_t joined_ = 0;  // lines before `at_` that are now part of a value
  std::vector<Assignment> assignments_;
  bool follows_assignment_ = false;
  bool in_object_ = false;
};

}  // namespace

bool opens_as_toml(const std::string& text) {
  for (const std::string& whole : split(text, '\n')) {
    const std::string_view line = before_comment(whole);
    if (line.empty()) continue;
    const bool is_key = std::isalpha(static_cast<unsigned char>(line.front())) != 0;
    return contains("[;", line.substr(0, 1)) || line.find('=') < line.find(':') || (is_key && !contains(line, ":"));
  }
  return false;
}

std::string migrate_to_toml(const std::string& text, const KindOfKey& kind_of, bool (*is_toml)(const std::string&)) {
  return Migration(text, kind_of, is_toml).run();
}

}  // namespace windlass
