#include "graph/repertoire.h"

#include <sstream>

#include "graph/attributes.h"

namespace windlass {
namespace {

// "a b=c|d" gives a, b=c and b=d.
std::set<std::string> expand(std::string_view attributes) {
  std::set<std::string> settings;
  std::istringstream words{std::string(attributes)};
  for (std::string word; words >> word;) {
    const std::string prefix = word.substr(0, word.find('=') + 1);
    std::istringstream values(word.substr(prefix.size()));
    for (std::string value; std::getline(values, value, '|');) settings.insert(prefix + value);
  }
  return settings;
}

}  // namespace

Repertoire::Repertoire(std::initializer_list<Entry> entries) {
  for (const Entry& entry : entries) ops_[entry.op] = {entry.operands, expand(entry.attributes)};
}

std::string Repertoire::first_unlisted(const Node& node) const {
  std::string name(name_of(node.op));
  const auto found = ops_.find(name);
  if (found == ops_.end()) return name;
  const auto& [operands, settings] = found->second;
  for (const std::string& setting : settings_of(node.op)) {
    const std::string attribute = setting.substr(0, setting.find('='));
    if (!settings.contains(setting) && !settings.contains(attribute)) return name.append(" with ").append(setting);
  }
  for (std::size_t i = operands; i < node.inputs.size(); ++i) {
    if (node.inputs[i]) return name + " with " + std::to_string(i + 1) + " operands";
  }
  return {};
}

void Repertoire::require(const Graph& graph, const Backend& backend) const {
  for (const NodePtr& node : graph.nodes()) {
    std::string declined = first_unlisted(*node);
    if (declined.empty() && !backend.supports(*node)) {
      declined = "this " + std::string(name_of(node->op)) + " of " + to_string(node->outputs.front());
    }
    if (!declined.empty()) throw GraphError("the back end for " + backend.device().name + " does not run " + declined);
  }
}

}  // namespace windlass
