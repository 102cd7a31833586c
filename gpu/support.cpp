#include "gpu/support.h"

#include "gpu/layout/block_coding.h"
#include "gpu/layout/weight_packing.h"
#include "graph/attributes.h"
#include "graph/rope_layout.h"

namespace windlass::gpu {
namespace {

bool fits_routing(std::int64_t experts, const TensorType& choices) {
  return experts <= args::kMostExperts && choices.width() <= args::kMostChoices;
}

bool fits_delta(std::int64_t head_size) { return head_size <= args::kWidestDeltaHead && head_size % 4 == 0; }

bool has_kernels(const Weight& weight) { return block_coding_of(weight).has_value(); }

}  // namespace

const Repertoire& repertoire() {
  static const Repertoire kRepertoire{
      {"Input", 0, "name"},
      {"State", 0, "name"},
      {"Parameter", 0, "weight"},
      {"Constant", 0, "values"},
      {"Add", 2},
      {"Multiply", 2},
      {"Negate", 1},
      {"Activate", 1, "function=silu|gelu|gelu_tanh|quick_gelu|sigmoid|tanh"},
      {"Clamp", 1, "low high"},
      {"Convert", 1},
      {"Reshape", 1},
      {"Transpose", 1, "axes"},
      {"Broadcast", 1},
      {"Slice", 1, "axis start stop step"},
      {"Split", 1, "axis parts"},
      {"VariadicSplit", 1, "axis lengths"},
      {"Concat", Repertoire::kAnyNumber, "axis"},
      {"Gather", 2, "axis"},
      {"Embed", 2, "table scale"},
      {"OverlayRows", 3, "add"},
      {"WriteRows", 3},
      {"Norm", 2, "kind=layer epsilon gain shift scale"},
      {"RopeTables", 2, "frequencies axis amplitude long_frequencies"},
      {"Rope", 3, "pairing=interleaved rotated_width table_width"},
      {"CacheWrite", 2, "layer part=values"},
      {"PagedAttention", 7,
       "cache_group layer kv_heads scale precision=f16|bf16 window sinks growth growth.gain growth.period"},
      {"GatedDelta", 6, "layer key_heads key_size taps log_decay step_bias norm norm.epsilon norm.gain"},
      {"SegmentAttention", 4, "scale precision=f16|bf16"},
      {"Linear", 6,
       "weight precision=f16|bf16 scale bias activation=silu|gelu|gelu_tanh|quick_gelu|sigmoid|tanh gated gate_limit "
       "norm norm.kind=layer norm.epsilon norm.gain norm.shift "
       "rope rope.pairing=interleaved rope.rotated_width rope.table_width head_size "
       "sections.width sections.rotated sections.cache sections.cache.layer sections.cache.part=values "
       "sections.head_norm sections.head_norm.epsilon sections.head_norm.gain"},
      {"Route", 2, "top_k scoring=sigmoid bias normalise scale expert_scales"},
      {"ExpertLinear", 2,
       "experts product product.weight product.precision=f16|bf16 product.scale product.bias product.gate_limit "
       "product.activation=silu|gelu|gelu_tanh|quick_gelu|sigmoid|tanh product.gated product.sections.width "
       "product.norm product.norm.kind=layer product.norm.epsilon product.norm.gain product.norm.shift"},
      {"ExpertSum", 3, "precision=f16|bf16"},
      {"SetHistory", 3},
      {"Sample", 6, "usable_tokens"},
  };
  return kRepertoire;
}

bool supports(const Node& node) {
  if (!repertoire().covers(node)) return false;
  if (const auto* embed = node.as<op::Embed>()) return has_kernels(embed->table);
  if (const op::Linear* product = product_of(node); product != nullptr && !has_kernels(product->weight)) return false;
  if (node.as<op::Rope>()) return rope_layout(node).has_value();
  if (node.as<op::Route>()) return fits_routing(node.inputs.front().type().width(), node.outputs.front());
  if (const auto* experts = node.as<op::ExpertLinear>()) {
    return fits_routing(experts->experts, node.inputs[op::ExpertLinear::kChoices].type());
  }
  if (const auto* delta = node.as<op::GatedDelta>())
    return fits_delta(delta->key_size) && fits_delta(delta->value_size()) && delta->taps.columns() <= args::kMostTaps;
  const auto* linear = node.as<op::Linear>();
  return linear == nullptr || RowOrder::of(*linear).has_value();
}

void require_invariance(const Graph& graph) {
  const auto refuse = [](const std::string& what) {
    throw GraphError("--batch-invariant cannot be kept on a GPU for " + what + "; --device cpu is always invariant");
  };
  for (const NodePtr& node : graph.nodes()) {
    if (node->as<op::GatedDelta>()) refuse("Gated DeltaNet layers");
    const op::Linear* product = product_of(*node);
    if (product != nullptr && product->weight.encoding().is_coded())
      refuse("weights in " + to_string(product->weight.encoding()));
  }
}

}  // namespace windlass::gpu
