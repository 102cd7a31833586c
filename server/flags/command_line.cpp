#include "server/flags/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <iostream>
#include <map>
#include <sstream>

#include "server/flags/config_file.h"
#include "server/flags/spelling.h"
#include "server/support/json.h"
#include "server/support/log.h"
#include "server/support/text.h"

namespace windlass {

struct Command::Node {
  std::string name;
  std::string help;
  std::deque<Option> options;
  std::vector<std::shared_ptr<Node>> children;
  std::function<int()> run;
  std::string default_child;

  const Node* child(const std::string& wanted) const {
    const auto found = std::ranges::find(children, wanted, &Node::name);
    return found == children.end() ? nullptr : found->get();
  }
};

namespace {

using Texts = std::vector<std::string>;

constexpr const char* kConfig = "--config";

struct Given {
  std::string source;
  Texts texts;
  bool is_literal = false;  // not to be read as a list
};

using Settings = std::map<const Option*, Given>;

std::string variable_of(const std::string& key) {
  std::string name = "WINDLASS_" + key;
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::toupper(letter); });
  return name;
}

void declare(CLI::App& app, const Option& option) {
  std::string help = option.help;
  if (!option.default_text.empty()) help += " [" + option.default_text + "]";
  if (option.kind == Option::Kind::flag) {
    app.add_flag(option.name)->description(help);
    return;
  }
  CLI::Option* declared = app.add_option(option.name)->description(help);
  declared->type_name(option.choices.empty() ? option.type : CLI::detail::join(option.choices, "|"));
  declared->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

// CLI11 takes long over hundreds of options, so it is told only of the hidden ones among `arguments`.
void declare(CLI::App& app, const Command::Node& node, const Texts& arguments) {
  for (const Option& option : node.options) {
    const auto names_it = [&](const std::string& word) { return word.starts_with(option.name); };
    if (!option.is_hidden || std::ranges::any_of(arguments, names_it)) declare(app, option);
  }
  for (const auto& child : node.children) declare(*app.add_subcommand(child->name, child->help), *child, arguments);
  if (!node.options.empty()) app.footer("Each flag is also a variable: --some-flag is WINDLASS_SOME_FLAG.");
}

const Option* find_anywhere(const Command::Node& node, const std::string& key) {
  const Option* found = find_option(node.options, key).option;
  for (auto child = node.children.begin(); found == nullptr && child != node.children.end(); ++child) {
    found = find_anywhere(**child, key);
  }
  return found;
}

ValueKind kind_of(const Option* option) {
  if (option == nullptr) return ValueKind::no_such_flag;
  if (option->type == "JSON") return ValueKind::object;
  return option->type == "TEXT" ? ValueKind::text : ValueKind::number_or_switch;
}

Given negate_if(bool negated, Given given) {
  try {
    for (std::string& text : given.texts) text = negated ? opposite_switch(text) : text;
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(given.source + ": " + error.what());
  }
  return given;
}

// One file may serve several commands, so a key need only belong to one of them.
Settings read_config(const std::string& path, const Command::Node& node, const Command::Node& root) {
  const auto kind_of_key = [&](const std::string& key) { return kind_of(find_anywhere(root, key)); };
  Settings settings;
  for (const auto& [key, texts, is_from_yaml] : read_config_file(path, kind_of_key)) {
    if (kind_of_key(key) == ValueKind::no_such_flag || key_of(key) == key_of(kConfig)) {
      throw std::invalid_argument(path + ": '" + key + "' is not a flag" + suggestion(node.options, key));
    }
    const auto [option, negated] = find_option(node.options, key);
    if (option == nullptr) continue;
    const bool is_literal = option->holds_secrets && is_from_yaml;  // no released version parted these at commas
    settings[option] = negate_if(negated, {key_of(key) + " in the config file", texts, is_literal});
  }
  return settings;
}

void check(const Option& option, const std::string& text) {
  if (!option.choices.empty() && std::ranges::count(option.choices, text) == 0) {
    throw std::invalid_argument("'" + text + "' is not one of " + CLI::detail::join(option.choices, ", "));
  }
  if (option.type == "JSON" && !text.empty() && !option.is_hidden && !option.takes_text &&
      !parse_json(text).is_object()) {
    throw std::invalid_argument("'" + text + "' is not a JSON object");
  }
  if (!option.range) return;
  const double value = option.type == "INT" ? static_cast<double>(parse_integer(text)) : parse_real(text);
  const auto [least, most] = *option.range;
  if (value >= least && value <= most) return;
  std::ostringstream message;
  message << text << (value < least ? " is below " : " is above ") << (value < least ? least : most);
  throw std::invalid_argument(message.str());
}

Texts list_items(const Option& option, const Given& given) {
  Texts items;
  for (const std::string& text : given.texts) {
    if (const std::optional<Json> list = try_parse_json(text); list && list->is_array()) {
      for (const Json& item : *list) items.push_back(item.is_string() ? item.get<std::string>() : dump(item));
      continue;
    }
    for (const std::string& item : CLI::detail::split(text, ',')) items.emplace_back(trim(item));
    if (option.holds_secrets && text.empty())
      log_warning(given.source + " is empty, which is a key that nobody can send");
    if (!option.holds_secrets || !contains(text, ",")) continue;
    items.emplace_back(trim(text));
    log_warning(given.source +
                " has a comma, so the whole of it is a key, and so is each part. To have several keys, " +
                "give them as a list; to have one, choose it without a comma");
  }
  return items;
}

Given read_variable(const std::string& name, bool is_literal = false) {
  const char* value = std::getenv(name.c_str());
  return value == nullptr || *value == '\0' ? Given{} : Given{name, {value}, is_literal};
}

// CLI11's own variables are one to a flag, and leave a message unable to say where its value came from.
Given find_value(const CLI::App& app, const Option& option, const Settings& settings) {
  const CLI::Option* typed = app.get_option_no_throw(option.name);
  if (typed != nullptr && !typed->results().empty()) return {option.name, typed->results()};
  for (const Spelling& spelling : spellings_of(option)) {
    const Given given = read_variable(variable_of(spelling.key));
    if (!given.texts.empty()) return negate_if(spelling.negates, given);
  }
  if (Given given = read_variable(option.other_variable, true); !given.texts.empty()) return given;
  return settings.contains(&option) ? settings.at(&option) : read_variable(option.default_variable);
}

void assign(const Option& option, const Given& given) {
  Texts texts = option.kind == Option::Kind::list && !given.is_literal ? list_items(option, given) : given.texts;
  if (texts.empty() && option.is_required) throw std::invalid_argument(option.name + " is required; see --help");
  if (texts.empty()) return;
  if (const auto same = option.synonyms.find(to_lower(texts.back())); same != option.synonyms.end()) {
    if (same->second.empty()) return;
    texts = {same->second};
  }
  try {
    for (const std::string& text : texts) check(option, text);
    option.assign(texts);
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(given.source + ": " + error.what());
  }
}

void assign_options(const CLI::App& app, const Command::Node& node, const Command::Node& root) {
  if (node.options.empty()) return;
  const Texts config = find_value(app, {.name = kConfig}, {}).texts;
  const Settings settings = config.empty() ? Settings{} : read_config(config.back(), node, root);
  for (const Option& option : node.options) assign(option, find_value(app, option, settings));
}

// The arguments as CLI11 is to see them.
Texts plain_arguments(const Command::Node& root, Texts arguments) {
  if (!arguments.empty() && !root.default_child.empty() && root.child(arguments.front()) == nullptr) {
    const std::string& first = arguments.front();
    const bool is_flag = first.starts_with('-') && first != "-h" && first != "--help" && first != "--version";
    std::error_code unreadable;
    if (is_flag || contains(first, "/") || std::filesystem::is_directory(first, unreadable)) {
      arguments.insert(arguments.begin(), root.default_child);
    }
  }
  const Command::Node* node = &root;
  auto rest = arguments.begin();
  while (rest != arguments.end() && node->child(*rest) != nullptr) node = node->child(*rest++);
  if (node->options.empty()) return arguments;
  const Texts flags = respell(node->options, {rest, arguments.end()});
  arguments.erase(rest, arguments.end());
  arguments.insert(arguments.end(), flags.begin(), flags.end());
  return arguments;
}

int run_chosen(const CLI::App& app, const Command::Node& node, const Command::Node& root) {
  assign_options(app, node, root);
  for (const auto& child : node.children) {
    if (app.got_subcommand(child->name)) return run_chosen(*app.get_subcommand(child->name), *child, root);
  }
  if (node.run) return node.run();
  std::cerr << app.help();
  return 2;
}

}  // namespace

// CLI11's AsNumberWithUnit reads 010 as 8, rounds 1.5G to six digits, and lets a number past 64 bits saturate.
std::int64_t parse_integer(const std::string& text) {
  static const std::map<std::string, std::int64_t> kUnits = {
      {"", 1},        {"k", 1'000},      {"m", 1'000'000},     {"g", 1'000'000'000}, {"K", 1 << 10},
      {"M", 1 << 20}, {"G", 1 << 30},    {"KiB", 1 << 10},     {"MiB", 1 << 20},     {"GiB", 1 << 30},
      {"KB", 1'000},  {"MB", 1'000'000}, {"GB", 1'000'000'000}};
  const std::string digits = replace_all(text, "_", "");
  std::int64_t value = 0;
  auto [rest, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  double fraction = 0;
  if (*rest == '.') rest = std::from_chars(rest, digits.data() + digits.size(), fraction, std::chars_format::fixed).ptr;
  const auto unit = kUnits.find(rest);
  const bool has_unit = unit != kUnits.end() && (fraction == 0 || (unit->second > 1 && !text.starts_with('-')));
  if (error != std::errc{} || !has_unit || __builtin_mul_overflow(value, unit->second, &value) ||
      __builtin_add_overflow(value, std::llround(fraction * static_cast<double>(unit->second)), &value)) {
    throw std::invalid_argument("'" + text + "' is not a whole number");
  }
  return value;
}

double parse_real(const std::string& text) {
  double value = 0;
  if (!CLI::detail::lexical_cast(text, value) || std::isnan(value))
    throw std::invalid_argument("'" + text + "' is not a number");
  return value;
}

bool parse_switch(const std::string& text) {
  bool value = false;
  if (!CLI::detail::lexical_cast(text, value)) throw std::invalid_argument("'" + text + "' is neither true nor false");
  return value;
}

Command::Command(std::string name, std::string help)
    : node_(std::make_shared<Node>(Node{std::move(name), std::move(help)})) {}

Command Command::subcommand(std::string name, std::string help) {
  Command child(std::move(name), std::move(help));
  node_->children.push_back(child.node_);
  return child;
}

void Command::on_run(std::function<int()> run) {
  node_->run = std::move(run);
  if (node_->options.empty()) return;
  add({.name = kConfig,
       .help = "A TOML or YAML file of flags, such as max-model-len = 4096",
       .type = "FILE",
       .assign = [](const Texts& /*read before the others*/) {}});
}

void Command::run_by_default(std::string name) { node_->default_child = std::move(name); }

Option& Command::flag(std::string name, bool& target, std::string help, bool value) {
  return add({std::move(name), std::move(help), Option::Kind::flag, "", "",
              [&target, value](const Texts& texts) { target = parse_switch(texts.back()) == value; }});
}

Option& Command::add(Option option) { return node_->options.emplace_back(std::move(option)); }

Option& Command::named(const std::string& name) {
  const auto found = std::ranges::find(node_->options, name, &Option::name);
  if (found == node_->options.end()) throw std::logic_error("there is no flag " + name);
  return *found;
}

std::string Command::show(double value) {
  std::ostringstream text;
  text.precision(value == std::floor(value) ? 15 : 6);
  text << value;
  return text.str();
}

int Command::run(int argc, const char* const* argv, const std::string& version) {
  CLI::App app(node_->help, node_->name);
  app.set_version_flag("--version", node_->name + " " + version);
  app.get_formatter()->column_width(36);
  try {
    Texts arguments = plain_arguments(*node_, {argv + 1, argv + argc});
    declare(app, *node_, arguments);
    std::ranges::reverse(arguments);
    app.parse(arguments);
    return run_chosen(app, *node_, *node_);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const std::exception& error) {
    flush_log();
    std::cerr << node_->name << ": " << error.what() << '\n';
    return dynamic_cast<const UsageError*>(&error) != nullptr ? 2 : 1;
  }
}

}  // namespace windlass
