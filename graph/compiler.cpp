#include "graph/compiler.h"

#include <algorithm>

#include "graph/passes/passes.h"
#include "graph/recode.h"

namespace windlass {
namespace {

struct Pass {
  std::string_view name;
  Graph (*run)(const Graph&, passes::Rewriter&);
};

// Epilogues fold while each Linear still has one output; a norm folds last, since Linears with one do not merge.
constexpr std::array kPasses{
    Pass{"canonicalise", passes::canonicalise},
    Pass{"fuse_rope", passes::fuse_rope},
    Pass{"scale_activations", passes::scale_activations},
    Pass{"fold_bias", passes::fold_bias},
    Pass{"fold_attention_gate", passes::fold_attention_gate},
    Pass{"fold_activation", passes::fold_activation},
    Pass{"fold_factor", passes::fold_factor},
    Pass{"fold_residual", passes::fold_residual},
    Pass{"fold_scales", passes::fold_scales},
    Pass{"fold_head_norm", passes::fold_head_norm},
    Pass{"fold_rope", passes::fold_rope},
    Pass{"fold_cache_write", passes::fold_cache_write},
    Pass{"narrow_activations", passes::narrow_activations},
    Pass{"fold_shared_expert", passes::fold_shared_expert},
    Pass{"merge_linears", passes::merge_linears},
    Pass{"fold_norm", passes::fold_norm},
};

}  // namespace

std::vector<std::string> pass_names() {
  std::vector<std::string> names;
  names.reserve(kPasses.size());
  for (const Pass& pass : kPasses) names.emplace_back(pass.name);
  return names;
}

OptimisedGraph optimise(const Graph& graph, const Backend& backend, const PassOptions& options) {
  for (const std::string& name : options.disabled) {
    if (std::ranges::count(kPasses, name, &Pass::name) == 0) throw GraphError("there is no pass called " + name);
  }
  OptimisedGraph result{recode_weights(graph, backend), {}};
  for (const Pass& pass : kPasses) {
    PassReport& report = result.passes.emplace_back(PassReport{std::string(pass.name)});
    report.enabled = std::ranges::count(options.disabled, pass.name) == 0;
    if (!report.enabled) continue;
    passes::Rewriter rewriter(backend, options, report);
    result.graph = pass.run(result.graph, rewriter);
  }
  return result;
}

}  // namespace windlass
