#include "server/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <deque>
#include <iostream>
#include <map>
#include <sstream>

namespace windlass {

struct Command::Node {
  std::string name;
  std::string help;
  std::deque<Option> options;
  std::vector<std::shared_ptr<Node>> children;
  std::function<int()> run;
};

namespace {

using Texts = std::vector<std::string>;
using Settings = std::map<std::string, Texts>;

// --max-model-len, max-model-len and max_model_len are one key.
std::string key_of(const std::string& name) {
  std::string key = CLI::detail::to_lower(name.substr(std::min(name.find_first_not_of('-'), name.size())));
  std::ranges::replace(key, '-', '_');
  return key;
}

std::string variable_of(const Option& option) {
  std::string name = "WINDLASS_" + key_of(option.name);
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
  if (option.is_greedy) declared->expected(1, -1)->allow_extra_args();
}

void declare(CLI::App& app, const Command::Node& node) {
  for (const Option& option : node.options) declare(app, option);
  for (const auto& child : node.children) declare(*app.add_subcommand(child->name, child->help), *child);
  if (node.options.empty()) return;
  declare(app, {.name = "--config", .help = "A TOML file of flags, such as max-model-len = 4096", .type = "FILE"});
  app.footer("Each flag is also a variable: --some-flag is WINDLASS_SOME_FLAG.");
}

bool knows(const Command::Node& node, const std::string& key) {
  return std::ranges::any_of(node.options, [&](const Option& option) { return key_of(option.name) == key; }) ||
         std::ranges::any_of(node.children, [&](const auto& child) { return knows(*child, key); });
}

// One file may serve several commands, so a key need only belong to one of them.
Settings read_config(const std::string& path, const Command::Node& root) {
  Settings settings;
  for (const CLI::ConfigItem& item : CLI::ConfigTOML().from_file(path)) {
    if (item.name == "++" || item.name == "--") continue;  // where a section opens and closes
    if (!knows(root, key_of(item.name))) {
      throw std::invalid_argument(path + ": '" + item.name + "' is not a flag; write each line as flag = value");
    }
    settings[key_of(item.name)] = item.inputs;
  }
  return settings;
}

void check(const Option& option, const std::string& text) {
  if (!option.choices.empty() && std::ranges::count(option.choices, text) == 0) {
    throw std::invalid_argument("'" + text + "' is not one of " + CLI::detail::join(option.choices, ", "));
  }
  if (!option.range) return;
  const double value = option.type == "INT" ? static_cast<double>(parse_integer(text)) : parse_real(text);
  const auto [least, most] = *option.range;
  if (value >= least && value <= most) return;
  std::ostringstream message;
  message << text << (value < least ? " is below " : " is above ") << (value < least ? least : most);
  throw std::invalid_argument(message.str());
}

Texts split_commas(const Texts& texts) {
  Texts items;
  for (const std::string& text : texts) {
    for (const std::string& item : CLI::detail::split(text, ',')) items.push_back(CLI::detail::trim_copy(item));
  }
  return items;
}

struct Given {
  std::string source;
  Texts texts;
};

Given find_value(const CLI::App& app, const Option& option, const Settings& settings) {
  if (const Texts& typed = app.get_option(option.name)->results(); !typed.empty()) return {option.name, typed};
  const char* variable = std::getenv(variable_of(option).c_str());
  if (variable != nullptr && *variable != '\0') return {variable_of(option), {variable}};
  const auto setting = settings.find(key_of(option.name));
  if (setting != settings.end()) return {setting->first + " in the config file", setting->second};
  return {};
}

void assign_options(const CLI::App& app, const Command::Node& node, const Command::Node& root) {
  if (node.options.empty()) return;
  const Texts config = find_value(app, {.name = "--config"}, {}).texts;
  const Settings settings = config.empty() ? Settings{} : read_config(config.back(), root);
  for (const Option& option : node.options) {
    auto [source, texts] = find_value(app, option, settings);
    if (option.kind == Option::Kind::list) texts = split_commas(texts);
    if (texts.empty() && option.is_required) throw std::invalid_argument(option.name + " is required; see --help");
    if (texts.empty()) continue;
    try {
      for (const std::string& text : texts) check(option, text);
      option.assign(texts);
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(source + ": " + error.what());
    }
  }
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

std::int64_t parse_integer(const std::string& text) {
  static const std::map<std::string, std::int64_t> kUnits = {
      {"", 1},        {"k", 1'000},      {"m", 1'000'000},     {"g", 1'000'000'000}, {"K", 1 << 10},
      {"M", 1 << 20}, {"G", 1 << 30},    {"KiB", 1 << 10},     {"MiB", 1 << 20},     {"GiB", 1 << 30},
      {"KB", 1'000},  {"MB", 1'000'000}, {"GB", 1'000'000'000}};
  std::int64_t value = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const auto unit = kUnits.find(rest);
  if (error != std::errc{} || unit == kUnits.end() || __builtin_mul_overflow(value, unit->second, &value)) {
    throw std::invalid_argument("'" + text + "' is not a whole number");
  }
  return value;
}

double parse_real(const std::string& text) {
  double value = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || *rest != '\0' || std::isnan(value)) {
    throw std::invalid_argument("'" + text + "' is not a number");
  }
  return value;
}

bool parse_switch(const std::string& text) {
  const std::string word = CLI::detail::to_lower(text);
  if (word == "true" || word == "1" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "0" || word == "no" || word == "off") return false;
  throw std::invalid_argument("'" + text + "' is neither true nor false");
}

Command::Command(std::string name, std::string help)
    : node_(std::make_shared<Node>(Node{std::move(name), std::move(help)})) {}

Command Command::subcommand(std::string name, std::string help) {
  Command child(std::move(name), std::move(help));
  node_->children.push_back(child.node_);
  return child;
}

void Command::on_run(std::function<int()> run) { node_->run = std::move(run); }

Option& Command::flag(std::string name, bool& target, std::string help, bool value) {
  return add({std::move(name), std::move(help), Option::Kind::flag, "", "",
              [&target, value](const Texts& texts) { target = parse_switch(texts.back()) == value; }});
}

Option& Command::add(Option option) { return node_->options.emplace_back(std::move(option)); }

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
  declare(app, *node_);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  try {
    return run_chosen(app, *node_, *node_);
  } catch (const std::exception& error) {
    std::cerr << node_->name << ": " << error.what() << '\n';
    return 1;
  }
}

}  // namespace windlass
