#include "server/flags/spelling.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "server/support/json.h"
#include "server/support/text.h"

namespace windlass {
namespace {

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t at = 1; at < row.size(); ++at) {
      const std::size_t replaced = diagonal + (letter == to[at - 1] ? 0 : 1);
      diagonal = std::exchange(row[at], std::min({row[at] + 1, row[at - 1] + 1, replaced}));
    }
  }
  return row.back();
}

bool is_flag(const std::string& word) {
  return word.size() > 1 && word[0] == '-' && std::isdigit(static_cast<unsigned char>(word[1])) == 0;
}

class Respelling {
 public:
  Respelling(const std::deque<Option>& options, std::span<const std::string> arguments)
      : options_(options), rest_(arguments) {}

  std::vector<std::string> run() {
    while (!rest_.empty() && rest_.front() != "--") {
      std::string word = take();
      if (word.starts_with("-O") && word.size() == 3) word.insert(2, "=");
      if (!is_flag(word)) {
        add_positional(word);
      } else if (word == "-h" || word == "--help") {
        return {word};
      } else {
        read_flag(word);
      }
    }
    for (const auto& [name, object] : objects_) written_.insert(written_.end(), {name, dump(object)});
    written_.insert(written_.end(), rest_.begin(), rest_.end());
    return written_;
  }

 private:
  std::string take() { return std::exchange(rest_, rest_.subspan(1)).front(); }
  bool value_follows() const { return !rest_.empty() && !is_flag(rest_.front()); }

  void add_positional(const std::string& word) {
    written_.push_back(word);
    has_positional_ = true;
  }

  NamedOption find(const std::string& name) const {
    if (const NamedOption named = find_option(options_, name); named.option != nullptr) return named;
    const auto begins_so = [&](const Option& option) { return key_of(option.name).starts_with(key_of(name) + '_'); };
    if (std::ranges::count_if(options_, begins_so) == 1) return {&*std::ranges::find_if(options_, begins_so)};
    throw UsageError(name + " is not a flag" + suggestion(options_, name));
  }

  void read_flag(const std::string& word) {
    const std::size_t equals = word.find('=');
    const std::vector<std::string> path = split(word.substr(0, equals), '.');
    const auto [option, negated] = find(path.front());
    std::optional<std::string> value;
    if (equals != std::string::npos) value = word.substr(equals + 1);
    if (path.size() > 1 && option->type != "JSON") throw UsageError(option->name + " takes no object");

    if (option->kind == Option::Kind::flag) {
      const std::string truth = value.value_or("true");
      return written_.push_back(option->name + '=' + (negated ? opposite_switch(truth) : truth));
    }
    if (!value && !option->bare_value.empty() && !value_follows()) value = option->bare_value;
    if (!value && rest_.empty()) throw UsageError(option->name + " needs a value");
    if (!value) value = take();
    if (path.size() > 1) return add_member(option->name, std::span(path).subspan(1), *value);
    if (!option->name.starts_with('-')) return add_positional(*value);

    written_.insert(written_.end(), {option->name, *value});
    // A word after a list's first value may be MODEL, until that has been given.
    const bool takes_more = option->kind == Option::Kind::list && (option->is_greedy || has_positional_);
    while (takes_more && value_follows()) written_.insert(written_.end(), {option->name, take()});
  }

  void add_member(const std::string& name, std::span<const std::string> path, const std::string& value) {
    Json* member = &objects_[name];
    for (const std::string& key : path) {
      if (!member->is_object()) *member = Json::object();
      member = &(*member)[key];
    }
    *member = try_parse_json(value).value_or(Json(value));
  }

  const std::deque<Option>& options_;
  std::span<const std::string> rest_;
  std::vector<std::string> written_;
  std::map<std::string, Json> objects_;
  bool has_positional_ = false;
};

}  // namespace

std::string key_of(const std::string& name) {
  return replace_all(to_lower(name.substr(std::min(name.find_first_not_of('-'), name.size()))), "-", "_");
}

std::vector<Spelling> spellings_of(const Option& option) {
  const std::string key = key_of(option.name);
  std::vector<Spelling> spellings{{key}};
  for (const std::string& alias : option.aliases) spellings.push_back({key_of(alias)});
  if (option.kind == Option::Kind::flag)
    spellings.push_back({key.starts_with("no_") ? key.substr(3) : "no_" + key, true});
  return spellings;
}

NamedOption find_option(const std::deque<Option>& options, const std::string& name) {
  for (const Option& option : options) {
    if (std::ranges::count(option.aliases, name) > 0) return {&option};  // -o is not -O
  }
  const std::string key = key_of(name);
  for (const Option& option : options) {
    for (const Spelling& spelling : spellings_of(option)) {
      if (spelling.key == key) return {&option, spelling.negates};
    }
  }
  return {};
}

std::string suggestion(const std::deque<Option>& options, const std::string& name) {
  const std::string key = key_of(name);
  std::size_t least = key.size() / 3 + 2;
  std::string nearest;
  for (const Option& option : options) {
    for (const Spelling& spelling : spellings_of(option)) {
      const std::size_t distance = edit_distance(key, spelling.key);
      if (distance >= least || spelling.key.size() <= 3) continue;
      least = distance;
      nearest = replace_all(spelling.key, "_", "-");
    }
  }
  return nearest.empty() ? "" : "; did you mean --" + nearest + '?';
}

std::vector<std::string> respell(const std::deque<Option>& options, std::span<const std::string> arguments) {
  return Respelling(options, arguments).run();
}

}  // namespace windlass
