#include "server/commands/graph_summary.h"

#include <algorithm>
#include <cctype>
#include <iomanip>
#include <set>
#include <sstream>

#include "graph/attributes.h"
#include "server/support/text.h"

namespace windlass {
namespace {

using Texts = std::vector<std::string>;

// In order of first appearance.
class Tally {
 public:
  void add(const std::string& text) {
    const auto found = std::ranges::find(entries_, text, &Entry::first);
    ++(found == entries_.end() ? entries_.emplace_back(text, 0) : *found).second;
  }
  const auto& entries() const { return entries_; }

 private:
  using Entry = std::pair<std::string, int>;
  std::vector<Entry> entries_;
};

// "model.layers.0.mlp.up_proj.weight" becomes "up_proj". A number keeps the word before it.
std::string short_name(const std::string& name) {
  Texts words = split(name, '.');
  while (words.size() > 1 && (words.back() == "weight" || words.back() == "linear")) words.pop_back();
  const bool is_numbered = words.size() > 1 && std::isdigit(static_cast<unsigned char>(words.back()[0])) != 0;
  return join(std::span(words).last(is_numbered ? 2 : 1), ".");
}

std::string matrices_of(const Weight& weight) {
  Texts names;
  for (const std::string& part : split(weight.name(), ' ')) {
    if (part == "+" || part == "...") continue;
    if (const std::string name = short_name(part); std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return join(names, " + ");
}

// In the order that it does them.
Texts parts_of(const op::Linear& linear, const Node& node) {
  const auto in_a_section = [&](auto has) { return std::ranges::any_of(linear.sections, has); };
  const auto has_input = [&](int index) { return node.as<op::Linear>() != nullptr && node.inputs[index]; };
  Texts parts;
  if (linear.norm) parts.emplace_back("norm");
  parts.push_back(matrices_of(linear.weight));
  if (linear.bias) parts.emplace_back("bias");
  if (linear.activation != Activation::none) parts.emplace_back(linear.gated ? "gated activation" : "activation");
  if (in_a_section([](const op::Section& one) { return one.head_norm.has_value(); })) parts.emplace_back("head norms");
  if (linear.rope) parts.emplace_back("RoPE");
  if (in_a_section([](const op::Section& one) { return one.cache.has_value(); })) parts.emplace_back("cache write");
  if (has_input(op::Linear::kFactor)) parts.emplace_back("factor");
  if (has_input(op::Linear::kResidual)) parts.emplace_back("residual");
  return parts;
}

void write_wrapped(std::ostream& out, const std::string& label, const Texts& items) {
  constexpr std::size_t kWidth = 100;
  std::string line = "  " + label;
  for (const std::string& item : items) {
    if (line.size() + item.size() > kWidth) out << std::exchange(line, "   ") << '\n';
    line += ' ' + item + (&item == &items.back() ? "" : ",");
  }
  if (!items.empty()) out << line << '\n';
}

}  // namespace

std::string summarise(const OptimisedGraph& program, const DeviceInfo& device) {
  Tally ops;
  std::set<std::string> encodings;
  int total = 0;
  for (const NodePtr& node : program.graph.nodes()) {
    if (node->inputs.empty() || node->as<op::Reshape>() != nullptr) continue;  // these only name memory
    std::string text(name_of(node->op));
    if (const op::Linear* linear = product_of(*node)) {
      text += '(' + join(parts_of(*linear, *node), ", ") + ')';
      for (const Weight& piece : linear->weight.pieces()) encodings.insert(to_string(piece.encoding()));
    }
    ops.add(text);
    ++total;
  }

  std::ostringstream out;
  out << "Program " << program.graph.name() << ": " << total
      << (device.depth == 1 ? " launches a step\n"
                            : " ops a step, whose launches depend on the batch (`bench step --profile` counts them)\n");
  Texts once;
  for (const auto& [text, count] : ops.entries()) {
    if (count == 1) once.push_back(text);
    if (count > 1) out << std::setw(5) << count << " x " << text << '\n';
  }
  write_wrapped(out, "Once:", once);
  write_wrapped(out, "Weights:", {encodings.begin(), encodings.end()});
  for (const PassReport& report : program.passes) {
    if (!report.enabled) out << "  Disabled: " << report.name << '\n';
    for (const auto& [reason, count] : report.declined)
      out << "  Declined by " << report.name << " (" << count << "): " << reason << '\n';
  }
  return out.str();
}

}  // namespace windlass
