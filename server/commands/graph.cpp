// windlass graph: the compiled graphs of a model, and what each pass did to them.
#include <iostream>

#include "graph/attributes.h"
#include "graph/compiler.h"
#include "graph/dump.h"
#include "server/commands/graph_summary.h"
#include "server/commands/serve_flags.h"
#include "server/loading/model_folders.h"
#include "server/support/json.h"

namespace windlass {
namespace {

struct GraphFlags {
  ServeFlags serve;
  std::string format = "text";
};

struct Compiled {
  std::string family;
  DeviceInfo device;
  std::vector<OptimisedGraph> programs;
};

Compiled compile(ModelFlags flags) {
  flags.loading.dummy_weights = true;
  const ModelFolders folders = resolve_folders(flags);
  flags.loading.dummy_weights = !folders.base.gguf;  // only its tensors say what a GGUF file's encodings are
  const auto model = load_adapted_model(folders, flags.loading);
  const auto backend = make_backend(flags.device);
  const DType precision = precision_on(*backend, model->info());
  Compiled compiled{model->info().family, backend->device(), {}};
  compiled.programs.push_back(optimise(model->text_graph(precision), *backend, flags.engine.passes));
  if (model->info().vision) {
    compiled.programs.push_back(optimise(model->vision_graph(precision), *backend, flags.engine.passes));
  }
  return compiled;
}

Json to_json(const Attribute::List& attributes, bool named);

Json to_json(const Attribute& attribute) {
  return std::visit(
      []<class T>(const T& value) -> Json {
        if constexpr (std::is_same_v<T, std::monostate>) {
          return nullptr;
        } else if constexpr (std::is_same_v<T, Weight>) {
          return {{"name", value.name()},
                  {"encoding", to_string(value.encoding())},
                  {"shape", {value.rows(), value.columns()}}};
        } else if constexpr (std::is_same_v<T, Attribute::List>) {
          return to_json(value, !value.empty() && !value.front().name.empty());
        } else {
          return value;
        }
      },
      attribute.value);
}

Json to_json(const Attribute::List& attributes, bool named) {
  Json result = named ? Json::object() : Json::array();
  for (const Attribute& each : attributes)
    (named ? result[std::string(each.name)] : result.emplace_back()) = to_json(each);
  return result;
}

Json to_json(const Graph& graph) {
  const ValueNames name(graph);
  Json nodes = Json::array();
  for (const NodePtr& node : graph.nodes()) {
    Json inputs = Json::array();
    for (const Value& input : node->inputs) inputs.push_back(input ? Json(name(input)) : Json());
    Json outputs = Json::array();
    for (int i = 0; i < std::ssize(node->outputs); ++i) {
      outputs.push_back({{"name", name({node, i})}, {"type", to_string(node->outputs[i])}});
    }
    nodes.push_back({{"op", name_of(node->op)},
                     {"attributes", to_json(attributes_of(node->op), true)},
                     {"inputs", inputs},
                     {"outputs", outputs}});
  }
  Json outputs = Json::object();
  for (const Output& output : graph.outputs()) outputs[output.name] = name(output.value);
  return {{"name", graph.name()}, {"nodes", nodes}, {"outputs", outputs}};
}

void print_json(const Compiled& compiled) {
  Json passes = Json::array();
  Json programs = Json::array();
  for (const auto& [graph, reports] : compiled.programs) {
    programs.push_back(to_json(graph));
    for (const PassReport& report : reports) {
      Json declined = Json::array();
      for (const auto& [reason, count] : report.declined) declined.push_back({{"reason", reason}, {"count", count}});
      passes.push_back({{"program", graph.name()},
                        {"name", report.name},
                        {"enabled", report.enabled},
                        {"rewrites", report.rewrites},
                        {"declined", declined}});
    }
  }
  std::cout << dump({{"family", compiled.family},
                     {"device", compiled.device.name},
                     {"passes", passes},
                     {"programs", programs}})
            << '\n';
}

void print_summary(const Compiled& compiled) {
  std::cout << compiled.family << " on " << compiled.device.name << " (" << compiled.device.kernels << ")\n";
  for (const OptimisedGraph& program : compiled.programs) std::cout << '\n' << summarise(program, compiled.device);
}

void print_text(const Compiled& compiled) {
  print_summary(compiled);
  for (const auto& [graph, reports] : compiled.programs)
    std::cout << "\nProgram " << graph.name() << '\n' << to_text(graph);
  for (const auto& [graph, reports] : compiled.programs) {
    std::cout << "\nPasses over " << graph.name() << ", leaving " << graph.nodes().size() << " nodes\n";
    for (const PassReport& report : reports) {
      std::cout << "  " << report.name << ": "
                << (report.enabled ? std::to_string(report.rewrites) + " rewritten" : "disabled") << '\n';
      for (const auto& [reason, count] : report.declined)
        std::cout << "    " << count << " declined: " << reason << '\n';
    }
  }
}

void print_dot(const Compiled& compiled) {
  std::cout << "digraph windlass {\n  node [shape=box, fontname=monospace, fontsize=11];\n"
               "  edge [fontname=monospace, fontsize=9];\n";
  for (const OptimisedGraph& program : compiled.programs) std::cout << first_layer_to_dot(program.graph);
  std::cout << "}\n";
}

}  // namespace

void add_graph_command(Command& parent) {
  auto flags = std::make_shared<GraphFlags>();
  Command command = parent.subcommand("graph", "Show a model's compiled graph, and what each pass did");
  add_serve_flags(command, flags->serve);
  command.option("--format", flags->format, "summary is the start of text; dot draws the first layer")
      .one_of({"text", "summary", "json", "dot"});
  command.on_run([flags] {
    const std::map<std::string, void (*)(const Compiled&)> printers{
        {"text", print_text}, {"summary", print_summary}, {"json", print_json}, {"dot", print_dot}};
    printers.at(flags->format)(compile(flags->serve.service.model));
    return 0;
  });
}

}  // namespace windlass
