// op::Linear, and op::Norm, which is a Linear's prologue alone.
#include <algorithm>

#include "gpu/steps/split_product.h"
#include "gpu/steps/tiled_product.h"

namespace windlass::gpu {
namespace {

Region constant(Planner& planner, const std::vector<float>& values) {
  return planner.constant(std::as_bytes(std::span(values)));
}

PreparePhase plan_prepare(Planner& planner, const Value& x, const op::Norm* norm, DType to_type) {
  PreparePhase prepare{{.width = static_cast<int>(x.type().width()),
                        .from_type = code_of(x.dtype()),
                        .to_type = code_of(to_type),
                        .scale = 1}};
  if (norm == nullptr) return prepare;
  prepare.record.norm = norm->kind == NormKind::rms ? args::kRmsNorm : args::kLayerNorm;
  prepare.record.epsilon = norm->epsilon;
  prepare.record.has_shift = static_cast<bool>(norm->shift);
  prepare.at[args::kPrepareGain] = constant(planner, norm->gain.read_floats());
  if (norm->shift) prepare.at[args::kPrepareShift] = constant(planner, norm->shift.read_floats());
  return prepare;
}

PreparePhase bind_prepare(PreparePhase prepare, Recorder& recorder, const Value& x, Region to) {
  prepare.record.rows = static_cast<int>(x.type().rows(recorder.extents()));
  prepare.at[args::kPrepareFrom] = recorder.region(x);
  prepare.at[args::kPrepareTo] = to;
  return prepare;
}

EpiloguePhase plan_epilogue(Planner& planner, const NodePtr& node, const RowOrder& order) {
  const auto& linear = *node->as<op::Linear>();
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
  if (linear.bias) epilogue.at[args::kBias] = constant(planner, pack_bias(linear.bias, order, linear.scale));
  return epilogue;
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

ProductShape shape_of(const op::Linear& linear, const RowOrder& order) {
  return {.weight_rows = order.rows(),
          .depth = static_cast<int>(ceil_div(linear.weight.columns(), kTileColumns)),
          .weights = linear.weight.encoding().type,
          .operand = linear.precision,
          .code_bits = linear.weight.encoding().bits};
}

// Without RoPE, a cached section does not tell its head size.
bool may_be_ragged(const op::Linear& linear) {
  return linear.weight.columns() % 4 != 0 || std::ranges::any_of(linear.sections, [&](const op::Section& section) {
           return section.width % 4 != 0 || (section.cache && !linear.rope);
         });
}

class LinearStep {
 public:
  LinearStep(Planner& planner, const NodePtr& node, const op::Linear& linear, const RowOrder& order)
      : node_(node),
        x_(node->inputs[op::Linear::kX]),
        weights_(planner.weight(linear.weight, order)),
        epilogue_(plan_epilogue(planner, node, order)),
        split_(planner, shape_of(linear, order), x_.type().rows(planner.bounds())),
        tiled_(planner, shape_of(linear, order), epilogue_.record, x_.type().rows(planner.bounds())) {
    if (may_be_ragged(linear)) planner.chain().plan_ragged();
    if (planner.is_tiled(x_)) return;
    prepare_ = plan_prepare(planner, x_, linear.norm ? &*linear.norm : nullptr, linear.precision);
    prepare_->record.tiled = 1;
    prepare_->record.scale = linear.scale;
    planner.chain().reserve_operand(x_.type().rows(planner.bounds()), x_.type().width(), linear.precision);
  }

  void operator()(Recorder& recorder) const {
    Chain& chain = recorder.chain();
    const Region operand = prepare_ ? chain.operand() : recorder.region(x_);
    if (prepare_) chain.add(bind_prepare(*prepare_, recorder, x_, operand));
    const EpiloguePhase epilogue = bind_epilogue(epilogue_, recorder, node_);
    const std::int64_t rows = x_.type().rows(recorder.extents());
    if (tiled_.suits(epilogue.record, rows)) {
      tiled_.record(recorder, weights_, operand, epilogue, rows);
    } else {
      split_.record(chain, weights_, operand, epilogue, rows);
    }
  }

 private:
  NodePtr node_;
  Value x_;
  Region weights_;
  std::optional<PreparePhase> prepare_;  // absent if x arrives as an operand already
  EpiloguePhase epilogue_;
  SplitProduct split_;
  TiledProduct tiled_;
};

}  // namespace

Step plan_linear(Planner& planner, const NodePtr& node) {
  const auto& linear = *node->as<op::Linear>();
  const std::optional<RowOrder> order = RowOrder::of(linear);
  if (!order) throw GraphError("the OpenCL back end does not support the fused Linear of " + linear.weight.name());
  return LinearStep(planner, node, linear, *order);
}

Step plan_norm(Planner& planner, const NodePtr& node) {
  const Value& x = node->inputs.front();
  const PreparePhase planned = plan_prepare(planner, x, node->as<op::Norm>(), node->outputs.front().dtype);
  constexpr std::int64_t kWidestHead = 256;
  const std::int64_t width = x.type().width();
  Kernel& kernel = phase_kernel(planner.device(), "prepare_rows", width % 4 != 0, width <= kWidestHead);
  return [node, planned, &kernel](Recorder& recorder) {
    const PreparePhase prepare = bind_prepare(planned, recorder, node->inputs.front(), recorder.region({node}));
    recorder.launch(kernel, {prepare.record.rows}, prepare.record, prepare.at);
  };
}

}  // namespace windlass::gpu
