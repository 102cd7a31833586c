#include "gpu/steps/epilogue.h"

#include <algorithm>

#include "gpu/steps/chain.h"

namespace windlass::gpu {
namespace {

// Without RoPE or a head norm, a cached section does not tell its head size.
bool may_be_ragged(const op::Linear& linear) {
  return linear.weight.columns() % 4 != 0 || std::ranges::any_of(linear.sections, [&](const op::Section& section) {
           return section.width % 4 != 0 || (section.cache && linear.head_size == 0);
         });
}

// The gain of each of the weight's rows.
void plan_head_norms(Planner& planner, const op::Linear& linear, const RowOrder& order, EpiloguePhase& epilogue) {
  std::vector<float> gains;
  for (const op::Section& section : linear.sections) {
    const std::vector<float> head = section.head_norm ? section.head_norm->gain.read_floats() : std::vector{1.0F};
    for (std::int64_t column = 0; column < section.width; ++column) gains.push_back(head[column % head.size()]);
  }
  epilogue.record.has_head_norm = 1;
  epilogue.at[args::kHeadGain] = planner.floats(pack_vector(gains, order, 1));
}

// The cache may be replaced after compiling, so its shape is read in each run.
void bind_cache(EpiloguePhase& epilogue, const KvCache& cache, std::size_t section, int layer) {
  const PageShape& shape = cache.shape(layer);
  epilogue.at[args::kFirstOutput + section] = cache.layer_for_rows(layer, epilogue.record.sections[section].width);
  epilogue.record.sections[section].type = cached_code_of(shape.type);
  epilogue.record.kv_heads = shape.kv_heads;
  epilogue.record.kv_head_size = shape.head_size;
  epilogue.record.ragged |= shape.head_size % 4 != 0;
}

}  // namespace

EpiloguePhase plan_epilogue(Planner& planner, const NodePtr& node, const op::Linear& linear, const RowOrder& order) {
  PhaseFeatures& features = planner.chain().plan_links(planner, 0);
  features.ragged |= may_be_ragged(linear);
  features.head_norms |= has_head_norm(linear);
  features.wide_head_norms |= has_head_norm(linear) && linear.head_size > args::kWidestHeadInAWarp;
  features.four_sections |= linear.sections.size() == 4;
  features.f32_products |= linear.precision == DType::f32;
  features.gate_limits |= linear.gate_limit > 0;
  features.expert_biases |= node->as<op::ExpertLinear>() && linear.bias;
  if (linear.activation != Activation::none) features.activations.insert(code_of(linear.activation));
  if (linear.rope) features.ropes.insert(code_of(linear.rope->pairing));
  const Value residual = node->as<op::Linear>() ? node->inputs[op::Linear::kResidual] : Value{};
  EpiloguePhase epilogue{{.section_count = static_cast<int>(linear.sections.size()),
                          .pairs = static_cast<int>(order.rows() / 2),
                          .span = order.span(),
                          .period = order.period(),
                          .has_bias = static_cast<bool>(linear.bias),
                          .half_precision = linear.precision == DType::f16,
                          .scale = linear.scale,
                          .activation = code_of(linear.activation),
                          .gated = linear.gated,
                          .rope = linear.rope ? code_of(linear.rope->pairing) : args::kNoRope,
                          .head_size = std::max(1, static_cast<int>(linear.head_size)),
                          .rotated_width = linear.rope ? static_cast<int>(linear.rope->rotated_width) : 0,
                          .has_residual = static_cast<bool>(residual),
                          .residual_type = code_of(residual ? residual.dtype() : DType::f32),
                          .tiled = planner.is_tiled({node}),
                          .gate_limit = linear.gate_limit}};
  if (const Value factor = node->as<op::Linear>() ? node->inputs[op::Linear::kFactor] : Value{}) {
    features.factors = true;
    epilogue.record.factor_width = static_cast<int>(factor.type().width());
    epilogue.record.factor_stride = factor.shape().front() == Dim{1} ? 0 : epilogue.record.factor_width;
  }
  features.fp8_cache = planner.cache().holds_fp8();
  const DType cache_type = features.fp8_cache ? DType::fp8 : linear.precision;
  for (std::size_t i = 0; i < linear.sections.size(); ++i) {
    const op::Section& section = linear.sections[i];
    epilogue.record.sections[i] = {
        .first_pair = static_cast<int>(order.first_pair(i)),
        .width = static_cast<int>(section.width),
        .type = cached_code_of(section.cache ? cache_type : node->outputs[i].dtype),
        .rotated = section.rotated,
        .normalised = section.head_norm.has_value(),
        .epsilon = section.head_norm ? section.head_norm->epsilon : 0,
        .cache_part = section.cache ? static_cast<int>(section.cache->part) : args::kNotCached};
    epilogue.record.ragged |= section.width % 4 != 0;
  }
  if (linear.bias)
    epilogue.at[args::kBias] = planner.floats(pack_vector(linear.bias.read_floats(), order, linear.scale));
  if (has_head_norm(linear)) plan_head_norms(planner, linear, order, epilogue);
  return epilogue;
}

EpiloguePhase plan_bare_epilogue(Planner& planner, const Value& out, const Value& residual) {
  const auto width = static_cast<int>(out.type().width());
  const RowOrder order(width);
  planner.chain().plan_links(planner, 0).ragged |= width % 4 != 0;
  return {{.section_count = 1,
           .pairs = static_cast<int>(order.rows() / 2),
           .span = order.span(),
           .period = order.period(),
           .scale = 1,
           .head_size = 1,
           .has_residual = static_cast<bool>(residual),
           .residual_type = code_of(residual ? residual.dtype() : DType::f32),
           .ragged = width % 4 != 0,
           .sections = {{.width = width, .type = code_of(out.dtype()), .cache_part = args::kNotCached}}}};
}

EpiloguePhase bind_epilogue(EpiloguePhase epilogue, Recorder& recorder, const NodePtr& node) {
  epilogue.at[args::kResidual] = recorder.region(node->inputs[op::Linear::kResidual]);
  epilogue.at[args::kCos] = recorder.region(node->inputs[op::Linear::kCos]);
  if (const Value& factor = node->inputs[op::Linear::kFactor]) epilogue.at[args::kFactor] = recorder.region(factor);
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
