#include "graph/dump.h"

#include <algorithm>
#include <iomanip>
#include <sstream>

#include "graph/attributes.h"

namespace windlass {
namespace {

// Drawings leave out what is unset, and the whole of a long list; text keeps its first values.
enum class Detail : std::uint8_t { full, brief };

bool is_unset(const Attribute& attribute) {
  using Variant = decltype(attribute.value);
  return attribute.value == Variant{} || attribute.value == Variant{false} ||
         attribute.value == Variant{std::string("none")};
}

// "model.layers.0.mlp.gate + model.layers.0.mlp.up" becomes "mlp.gate + mlp.up".
std::string within_layer(std::string name) {
  const std::size_t number = name.find(".0.");
  if (number == std::string::npos) return name;
  const std::string prefix = name.substr(0, number + 3);
  for (std::size_t at = 0; (at = name.find(prefix)) != std::string::npos;) name.erase(at, prefix.size());
  return name;
}

std::string join(const Attribute::List& attributes, std::string_view separator, Detail detail);

std::string format(const Attribute& attribute, Detail detail) {
  constexpr std::ptrdiff_t kLongestList = 6;
  constexpr std::ptrdiff_t kFirstValues = 3;
  std::ostringstream out;
  if (!attribute.name.empty()) out << attribute.name << '=';
  std::visit(
      [&]<class T>(const T& value) {
        if constexpr (std::is_same_v<T, std::monostate>) {
          out << "none";
        } else if constexpr (std::is_same_v<T, Weight>) {
          out << (detail == Detail::full ? value.name() : within_layer(value.name())) << ':'
              << to_string(value.encoding()) << to_string(Shape{value.rows(), value.columns()});
        } else if constexpr (std::is_same_v<T, Attribute::List>) {
          const bool named = !value.empty() && !value.front().name.empty();
          const bool shortened = std::ssize(value) > kLongestList && (detail == Detail::brief || !named);
          out << (named ? '{' : '[');
          if (shortened && detail == Detail::full)
            out << join({value.begin(), value.begin() + kFirstValues}, ", ", detail) << ", ... ";
          out << (shortened ? std::to_string(value.size()) + " values" : join(value, ", ", detail))
              << (named ? '}' : ']');
        } else {
          out << std::boolalpha << value;
        }
      },
      attribute.value);
  return out.str();
}

std::string join(const Attribute::List& attributes, std::string_view separator, Detail detail) {
  std::string text;
  for (const Attribute& attribute : attributes) {
    if (detail == Detail::brief && is_unset(attribute)) continue;
    text += std::string(text.empty() ? "" : separator) + format(attribute, detail);
  }
  return text;
}

bool is_past_first_layer(const NodePtr& node) {
  return std::ranges::any_of(attributes_of(node->op), [](const Attribute& attribute) {
    const auto* weight = std::get_if<Weight>(&attribute.value);
    return weight != nullptr && weight->name().find(".1.") != std::string::npos;
  });
}

// One left-aligned line an attribute.
std::string dot_label(const Node& node) {
  const std::string attributes = join(attributes_of(node.op), "\\l  ", Detail::brief);
  return std::string(name_of(node.op)) + (attributes.empty() ? "" : "\\l  " + attributes + "\\l");
}

}  // namespace

ValueNames::ValueNames(const Graph& graph) {
  for (const NodePtr& node : graph.nodes()) places_.emplace(node.get(), places_.size());
}

std::string ValueNames::operator()(const Value& value) const {
  if (!value) return "_";
  const std::string name = "%" + std::to_string(places_.at(value.node.get()));
  return value.node->outputs.size() == 1 ? name : name + "." + std::to_string(value.index);
}

std::string to_text(const Graph& graph) {
  const ValueNames name(graph);
  std::ostringstream out;
  for (const NodePtr& node : graph.nodes()) {
    for (int i = 0; i < std::ssize(node->outputs); ++i) {
      out << (i == 0 ? "" : ", ") << name({node, i}) << ": " << to_string(node->outputs[i]);
    }
    out << " = " << name_of(node->op) << '(';
    for (std::size_t i = 0; i < node->inputs.size(); ++i) out << (i == 0 ? "" : ", ") << name(node->inputs[i]);
    const std::string attributes = join(attributes_of(node->op), " ", Detail::full);
    out << ')' << (attributes.empty() ? "" : " ") << attributes << '\n';
  }
  for (const Output& output : graph.outputs()) out << "output " << output.name << " = " << name(output.value) << '\n';
  return out.str();
}

std::string first_layer_to_dot(const Graph& graph) {
  const ValueNames name(graph);
  const auto id = [&](const NodePtr& node) { return '"' + graph.name() + name({node, 0}) + '"'; };
  std::ostringstream out;
  out << "  subgraph " << std::quoted("cluster_" + graph.name()) << " {\n    label=" << std::quoted(graph.name())
      << ";\n";
  for (const NodePtr& node : graph.nodes()) {
    if (is_past_first_layer(node)) break;
    out << "    " << id(node) << " [label=\"" << dot_label(*node) << '"'
        << (node->inputs.empty() ? ", style=dashed" : "") << "];\n";
    for (const Value& input : node->inputs) {
      if (input)
        out << "    " << id(input.node) << " -> " << id(node) << " [label=\" " << to_string(input.type()) << "\"];\n";
    }
  }
  out << "  }\n";
  return out.str();
}

}  // namespace windlass
