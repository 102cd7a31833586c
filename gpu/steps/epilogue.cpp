#include "gpu/steps/epilogue.h"

#include <algorithm>

#include "gpu/steps/chain.h"

namespace windlass::gpu {
namespace {

// Without RoPE, a cached section does not tell its head size.
bool may_be_ragged(const op::Linear& linear) {
  return linear.weight.columns() % 4 != 0 || std::ranges::any_of(linear.sections, [&](const op::Section& section) {
           return section.width % 4 != 0 || (section.cache && !linear.rope);
         });
}

// The cache may be replaced after compiling, so its shape is read in each run.
void bind_cache(EpiloguePhase& epilogue, const KvCache& cache, std::size_t section, int layer) {
  const CacheShape& shape = cache.shape();
  epilogue.at[args::kFirstOutput + section] = cache.layer_for_rows(layer, epilogue.record.sections[section].width);
  epilogue.record.sections[section].type = code_of(shape.type);
  epilogue.record.kv_heads = shape.kv_heads;
  epilogue.record.kv_head_size = shape.head_size;
  epilogue.record.ragged |= shape.head_size % 4 != 0;
}

}  // namespace

EpiloguePhase plan_epilogue(Planner& planner, const NodePtr& node, const op::Linear& linear, const RowOrder& order) {
  if (may_be_ragged(linear)) planner.chain().plan_ragged();
  const Value& residual = node->inputs[op::Linear::kResidual];
  EpiloguePhase epilogue{{.section_count = static_cast<int>(linear.sections.size()),
                          .pairs = static_cast<int>(order.rows() / 2),
                          .span = order.span(),
                          .has_bias = static_cast<bool>(linear.bias),
                          .half_precision = linear.precision == DType::f16,
                          .scale = linear.scale,
                          .activation = code_of(linear.activation),
                          .gated = linear.gated,
                          .rope = linear.rope ? code_of(linear.rope->pairing) : args::kNoRope,
                          .head_size = linear.rope ? static_cast<int>(linear.head_size) : 1,
                          .rotated_width = linear.rope ? static_cast<int>(linear.rope->rotated_width) : 0,
                          .has_residual = static_cast<bool>(residual),
                          .residual_type = code_of(residual ? residual.dtype() : DType::f32),
                          .tiled = planner.is_tiled({node})}};
  for (std::size_t i = 0; i < linear.sections.size(); ++i) {
    const op::Section& section = linear.sections[i];
    epilogue.record.sections[i] = {
        .first_pair = static_cast<int>(order.first_pair(i)),
        .width = static_cast<int>(section.width),
        .type = code_of(section.cache ? linear.precision : node->outputs[i].dtype),
        .rotated = section.rotated,
        .cache_part = section.cache ? static_cast<int>(section.cache->part) : args::kNotCached};
    epilogue.record.ragged |= section.width % 4 != 0;
  }
  if (linear.bias) epilogue.at[args::kBias] = planner.floats(pack_bias(linear.bias, order, linear.scale));
  return epilogue;
}

EpiloguePhase bind_epilogue(EpiloguePhase epilogue, Recorder& recorder, const NodePtr& node) {
  epilogue.at[args::kResidual] = recorder.region(node->inputs[op::Linear::kResidual]);
  epilogue.at[args::kCos] = recorder.region(node->inputs[op::Linear::kCos]);
  epilogue.at[args::kSin] = recorder.region(node->inputs[op::Linear::kSin]);
  epilogue.at[args::kSlots] = recorder.region(node->inputs[op::Linear::kSlots]);
  const std::vector<op::Section>& sections = node->as<op::Linear>()->sections;
  for (std::size_t i = 0; i < sections.size(); ++i) {
    if (sections[i].cache) {
      bind_cache(epilogue, recorder.cache(), i, sections[i].cache->layer);
    } else {
      epilogue.at[args::kFirstOutput + i] = recorder.region({node, static_cast<int>(i)});
    }
  }
  return epilogue;
}

}  // namespace windlass::gpu
