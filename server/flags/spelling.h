// The ways in which one flag may be written, which are those that vLLM takes.
#pragma once

#include <deque>
#include <span>
#include <string>
#include <vector>

#include "server/flags/command_line.h"

namespace windlass {

// --max-model-len, max-model-len and max_model_len are one key.
std::string key_of(const std::string& name);

struct Spelling {
  std::string key;
  bool negates = false;  // it is a switch's opposite, with or without "no"
};

// The option's own comes first.
std::vector<Spelling> spellings_of(const Option& option);

struct NamedOption {
  const Option* option = nullptr;
  bool negated = false;
};

NamedOption find_option(const std::deque<Option>& options, const std::string& name);

// "; did you mean --NAME?" for the option nearest to a misspelt name, or nothing.
std::string suggestion(const std::deque<Option>& options, const std::string& name);

// Writes each flag under its own name, with one value. Takes underscores, aliases, opposites, a name's first words,
// several values in a row, and an object's members as --flag.key value. Throws UsageError for an unknown flag.
std::vector<std::string> respell(const std::deque<Option>& options, std::span<const std::string> arguments);

}  // namespace windlass
