// From a module's text to one kernel's instructions.
#include <sstream>

#include "tests/gpu/h100/interpreter/machine.h"

namespace ptx {
namespace {

std::vector<std::string> split(std::string text, std::string_view separators) {
  std::ranges::replace_if(text, [&](char each) { return separators.find(each) != std::string_view::npos; }, ' ');
  std::istringstream stream(text);
  std::vector<std::string> words;
  for (std::string word; stream >> word;) words.push_back(word);
  return words;
}

std::string without_comments(const std::string& text) {
  std::istringstream lines(text);
  std::string kept;
  for (std::string line; std::getline(lines, line);) kept += line.substr(0, line.find("//")) + "\n";
  return kept;
}

// Such as `.shared .align 4 .b8 cells[4608]`, with any initial bytes.
struct Variable {
  explicit Variable(const std::string& declaration) {
    const std::vector<std::string> words = split(declaration, "[]={},");
    std::size_t i = 0;
    for (; words.at(i).starts_with('.'); ++i) {
      if (words[i] == ".align") {
        alignment = std::stoul(words[++i]);
      } else if (words[i].size() > 2 && std::isdigit(words[i][2]) != 0) {
        bytes = std::stoul(words[i].substr(2)) / 8;
      } else if (space.empty()) {
        space = words[i];
      }
    }
    name = words[i];
    alignment = std::max(alignment, bytes);
    if (++i < words.size()) bytes *= std::stoul(words[i]);
    while (++i < words.size()) initial.push_back(static_cast<char>(std::stoi(words[i])));
  }

  std::size_t place_after(std::size_t& used) const {
    used = (used + alignment - 1) / alignment * alignment + bytes;
    return used - bytes;
  }

  std::string space;
  std::string name;
  std::size_t alignment = 1;
  std::size_t bytes = 0;
  std::string initial;
};

class Parser {
 public:
  Parser(const std::string& module, const std::string& name) {
    const std::size_t entry = module.find(".entry " + name + "(");
    if (entry == std::string::npos) throw std::runtime_error("the PTX has no kernel " + name);
    std::istringstream lines(module);
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with(".const") || line.starts_with(".shared")) declare(line.substr(0, line.find(';')));
    }
    const std::size_t open = module.find('(', entry) + 1;
    std::istringstream parameters(module.substr(open, module.find(')', open) - open));
    for (std::string each; std::getline(parameters, each, ',');) declare(each);
    const std::size_t body = module.find('{', open);
    read_body(module.substr(body, module.find("\n}", body) - body));
  }

  Kernel take() { return std::move(kernel_); }

 private:
  int constant(std::uint64_t value) {
    const int index = named("#" + std::to_string(value));
    kernel_.constants[index] = value;
    return index;
  }

  int named(const std::string& name) {
    const auto [known, is_new] = registers_.try_emplace(name, kernel_.registers);
    kernel_.registers += is_new ? 1 : 0;
    return known->second;
  }

  void declare(const std::string& declaration) {
    const Variable variable(declaration);
    std::size_t address = 0;
    if (variable.space == ".param") {
      address = kernel_.parameters.emplace_back(variable.place_after(kernel_.parameter_bytes));
    } else if (variable.space == ".const") {
      std::size_t used = kernel_.tables.size();
      address = variable.place_after(used);
      kernel_.tables.resize(used);
      std::ranges::copy(variable.initial, &kernel_.tables[address]);
    } else {
      address = variable.place_after(variable.space == ".shared" ? kernel_.shared_bytes : kernel_.local_bytes);
    }
    registers_[variable.name] = constant(address);
  }

  int register_of(const std::string& word) {
    if (word.starts_with("0f")) return constant(std::stoull(word.substr(2), nullptr, 16));
    if (word[0] == '-' || std::isdigit(word[0]) != 0) return constant(std::stoull(word, nullptr, 0));
    if (word.starts_with("%tid.") && word != "%tid.x") return constant(0);
    return named(word);
  }

  std::vector<Operand> operands_of(const std::string& text) {
    std::vector<Operand> operands;
    for (std::size_t at = 0; (at = text.find_first_not_of(", \t\n", at)) != std::string::npos;) {
      const std::size_t end = std::min(text.find(text[at] == '{' ? '}' : ',', at), text.size());
      std::vector<std::string> words = split(text.substr(at, end - at), "{}[],+|");
      Operand& operand = operands.emplace_back();
      if (text[at] == '[' && words.size() == 2) {
        operand.offset = std::stoll(words.back());
        words.pop_back();
      }
      for (const std::string& word : words) operand.registers.push_back(register_of(word));
      at = end + 1;
    }
    return operands;
  }

  void add_instruction(const std::string& text) {
    Instruction& instruction = kernel_.code.emplace_back(Instruction{.text = text});
    std::istringstream stream(text);
    std::string name;
    stream >> name;
    if (name.starts_with('@')) {
      instruction.is_negated = name[1] == '!';
      instruction.guard = named(name.substr(instruction.is_negated ? 2 : 1));
      stream >> name;
    }
    std::string rest;
    std::getline(stream, rest, ';');
    if (name.starts_with("br")) {
      const std::vector<std::string> words = split(rest, ",");
      if (name.starts_with("brx")) instruction.selector = named(words.front());
      branches_.emplace_back(kernel_.code.size() - 1, words.back());
      return;
    }
    instruction.ends = name == "ret" || name == "exit";
    if (instruction.ends) return;
    const Statement statement{split(name, "."), operands_of(rest)};
    instruction.needs_whole_warp = statement.has("sync") || statement.name() == "bar";
    for (const auto make : {conversion_action, memory_action, warp_action, barrier_action, arithmetic_action}) {
      if (!instruction.action) instruction.action = make(statement);
    }
    if (!instruction.action) throw std::runtime_error("the interpreter lacks `" + text + "`");
  }

  void read_body(const std::string& body) {
    std::map<std::string, int> labels;
    std::map<std::string, std::vector<std::string>> tables;
    std::string label;
    for (std::size_t at = 0; (at = body.find_first_not_of("{} \t\n", at)) != std::string::npos;) {
      const bool is_label = body[at] == '$';
      const std::size_t end = body.find(is_label ? ':' : ';', at);
      const std::string text = body.substr(at, end - at);
      at = end + 1;
      if (is_label) {
        labels[label = text] = static_cast<int>(kernel_.code.size());
      } else if (text.starts_with(".branchtargets")) {
        tables[label] = split(text.substr(text.find('$')), ",");
      } else if (text.starts_with(".shared") || text.starts_with(".local")) {
        declare(text);
      } else if (!text.starts_with('.')) {
        add_instruction(text);
      }
    }
    add_instruction("ret");
    for (const auto& [index, target] : branches_) {
      for (const std::string& each : tables.contains(target) ? tables[target] : std::vector{target})
        kernel_.code[index].targets.push_back(labels.at(each));
    }
  }

  Kernel kernel_;
  std::map<std::string, int> registers_{{"%tid.x", kThread},        {"%ctaid.x", kGroup},       {"%ctaid.y", kGroup + 1},
                                        {"%ctaid.z", kGroup + 2},   {"%nctaid.x", kGroups},     {"%nctaid.y", kGroups + 1},
                                        {"%nctaid.z", kGroups + 2}, {"%ntid.x", kGroupSize}};
  std::vector<std::pair<std::size_t, std::string>> branches_;
};

}  // namespace

std::shared_ptr<const Kernel> load(const std::string& module, const std::string& name) {
  return std::make_shared<Kernel>(Parser(without_comments(module), name).take());
}

}  // namespace ptx
