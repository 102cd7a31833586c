// Commands and their flags. A flag's value comes from the command line, else from its WINDLASS_* variable, else from
// the --config file. CLI11 does the parsing, out of sight because it is slow to compile.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace windlass {

// A command line that is not one: the exit code is 2.
class UsageError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

// These throw std::invalid_argument. Integers may have underscores, and end in k, m or g (powers of 1000) or K, M or G
// (of 1024).
std::int64_t parse_integer(const std::string& text);
double parse_real(const std::string& text);
bool parse_switch(const std::string& text);
inline std::string opposite_switch(const std::string& text) { return parse_switch(text) ? "false" : "true"; }

struct Option {
  enum class Kind : std::uint8_t { flag, single, list };

  std::string name;
  std::string help;
  Kind kind = Kind::single;
  std::string type;
  std::string default_text;
  std::function<void(const std::vector<std::string>&)> assign;
  std::vector<std::string> choices;
  std::optional<std::pair<double, double>> range;
  bool is_required = false;
  bool is_greedy = false;
  bool is_hidden = false;
  bool takes_text = false;     // such as a=1,b=2, as well as JSON
  bool holds_secrets = false;  // a comma may be part of an item, so the whole counts as well as its parts
  std::vector<std::string> aliases;
  std::map<std::string, std::string> synonyms;  // of values, in lower case; an empty one leaves the flag unset
  std::string bare_value;                       // if not empty, what the flag means with no value
  std::string other_variable;                   // another program's, read whole, after the flag's own
  std::string default_variable;                 // read after the config file

  Option& one_of(std::vector<std::string> values) { return choices = std::move(values), *this; }
  Option& within(double least, double most) { return range = {least, most}, *this; }
  Option& at_least(double least) { return within(least, std::numeric_limits<double>::infinity()); }
  Option& required() { return is_required = true, *this; }
  // A JSON object. Its members may also come as `--name.key value`, or as a table in a config file.
  Option& json() { return type = "JSON", *this; }
  // A list always takes `--name a --name b`, `--name a,b` and JSON; and `--name a b` after MODEL. This allows that last
  // form anywhere.
  Option& greedy() { return is_greedy = true, *this; }
};

template <class T>
T parse_as(const std::string& text) {
  if constexpr (std::integral<T>) {
    const std::int64_t value = parse_integer(text);
    if (!std::in_range<T>(value)) throw std::invalid_argument(text + " is out of range");
    return static_cast<T>(value);
  } else if constexpr (std::floating_point<T>) {
    return static_cast<T>(parse_real(text));
  } else {
    return T(text);
  }
}

// A handle: copies name the same command. Targets of options must live as long as it does.
class Command {
 public:
  Command(std::string name, std::string help);

  Command subcommand(std::string name, std::string help);
  // Call it after adding the flags. Its result is the exit code; what it throws is printed, and the code is then 1.
  void on_run(std::function<int()> run);

  // A name without dashes is positional.
  template <class T>
  Option& option(std::string name, T& target, std::string help) {
    Option& added = option<T>(std::move(name), [&target](T value) { target = std::move(value); }, std::move(help));
    if constexpr (std::is_arithmetic_v<T>) {
      added.default_text = show(static_cast<double>(target));
    } else {
      added.default_text = target;
    }
    return added;
  }
  template <class T>
  Option& option(std::string name, std::optional<T>& target, std::string help) {
    return option<T>(std::move(name), [&target](T value) { target = std::move(value); }, std::move(help));
  }
  template <class T>
  Option& option(std::string name, std::vector<T>& target, std::string help) {
    return add({std::move(name), std::move(help), Option::Kind::list, type_name<T>(), "", [&target](const auto& texts) {
                  target.clear();
                  for (const std::string& text : texts) target.push_back(parse_as<T>(text));
                }});
  }
  template <class T>
  Option& option(std::string name, std::type_identity_t<std::function<void(T)>> take, std::string help) {
    return add({std::move(name), std::move(help), Option::Kind::single, type_name<T>(), "",
                [take = std::move(take)](const auto& texts) { take(parse_as<T>(texts.back())); }});
  }
  // Its presence stores `value`.
  Option& flag(std::string name, bool& target, std::string help, bool value = true);

  Option& add(Option option);
  // One that has been added.
  Option& named(const std::string& name);

  // The subcommand for arguments that open with a flag or a path instead of its name.
  void run_by_default(std::string name);
  // Runs the subcommand that the arguments name, and returns the exit code.
  int run(int argc, const char* const* argv, const std::string& version);

  struct Node;

 private:
  template <class T>
  static const char* type_name() {
    if (std::integral<T>) return "INT";
    return std::floating_point<T> ? "NUMBER" : "TEXT";
  }
  static std::string show(double value);

  std::shared_ptr<Node> node_;
};

}  // namespace windlass
