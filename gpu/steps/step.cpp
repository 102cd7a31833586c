// Chooses each node's step, and holds those of kernels/elementwise.cl.
#include "gpu/steps/step.h"

#include <algorithm>
#include <limits>

#include "gpu/layout/weight_packing.h"
#include "gpu/steps/chain.h"
#include "graph/rope_layout.h"
#include "graph/strided.h"

namespace windlass::gpu {
namespace {

// A kernel with one work-item for each element.
class Elementwise {
 public:
  Elementwise(Planner& planner, const char* name)
      : kernel_(&planner.device().kernel({.file = "elementwise.cl", .name = name})) {}

  template <class... Arguments>
  void operator()(Recorder& recorder, std::int64_t elements, const Arguments&... arguments) const {
    if (elements > std::numeric_limits<std::uint32_t>::max()) {
      throw GraphError("a value of " + std::to_string(elements) + " elements is too large for OpenCL");
    }
    recorder.launch(*kernel_, {ceil_div(elements, group_size(*kernel_))}, arguments...);
  }

 private:
  Kernel* kernel_;
};

int narrow(std::int64_t size) { return static_cast<int>(size); }
int type_of(const Value& value) { return code_of(value.dtype()); }

int loop_function(const Node& node) {
  if (node.as<op::Add>()) return args::kAdd;
  if (node.as<op::Multiply>()) return args::kMultiply;
  if (node.as<op::Negate>()) return args::kNegate;
  if (node.as<op::Activate>()) return args::kActivate;
  if (node.as<op::Clamp>()) return args::kClamp;
  return node.as<op::Convert>() ? args::kConvert : args::kCopy;
}

args::LoopOperand loop_operand(const StridedOperand& operand, const Value& value) {
  args::LoopOperand record{.offset = static_cast<args::Word64>(operand.offset),
                           .type = static_cast<args::Word64>(type_of(value))};
  std::ranges::copy(operand.strides, record.strides);
  return record;
}

Step plan_strided(Planner& planner, const NodePtr& node) {
  static_assert(args::kLoopRank == kMaxRank);
  planner.chain().plan_loops(planner, strided_loop_count(*node));
  const bool may_join = planner.chain().follows_a_mixer();
  return [node, may_join, launch = Elementwise(planner, "strided_loop")](Recorder& recorder) {
    for (int part = 0; part < strided_loop_count(*node); ++part) {
      const StridedLoop loop = strided_loop(*node, part, recorder.extents());
      const Value& a = node->inputs[loop.a.index];
      const Value& b = node->inputs[loop.b.index];
      const Value out{node, loop.out.index};
      const auto* activate = node->as<op::Activate>();
      const op::Clamp bounds = node->as<op::Clamp>() ? *node->as<op::Clamp>() : op::Clamp{};
      args::Loop record{.a = loop_operand(loop.a, a),
                        .b = loop_operand(loop.b, b),
                        .out = loop_operand(loop.out, out),
                        .elements = static_cast<args::Word64>(loop.elements()),
                        .function = loop_function(*node),
                        .activation = code_of(activate != nullptr ? activate->function : Activation::none),
                        .low = bounds.low,
                        .high = bounds.high};
      std::ranges::transform(loop.sizes, record.sizes, narrow);
      const LoopPhase phase{record, {recorder.region(a), recorder.region(b), recorder.region(out)}};
      if (may_join && recorder.chain().try_adding(phase)) continue;
      launch(recorder, loop.elements(), phase.record, phase.at);
    }
  };
}

Step plan_gather(Planner& planner, const NodePtr& node) {
  return [node, launch = Elementwise(planner, "gather")](Recorder& recorder) {
    const auto [outer, length, picks, inner] = gather_layout(*node, recorder.extents());
    const auto element = static_cast<int>(size_of(node->outputs.front().dtype));
    const int run = inner * element % 16 == 0 ? 16 : element;
    const int runs = narrow(inner * element / run);
    launch(recorder, outer * picks * runs, recorder.region(node->inputs[0]), recorder.region(node->inputs[1]),
           recorder.region({node}), narrow(outer), narrow(length), narrow(picks), runs, run);
  };
}

// A value's rows and width in this run.
struct Matrix {
  Matrix(const Recorder& recorder, const Value& value)
      : rows(narrow(value.type().rows(recorder.extents()))), width(narrow(value.type().width())) {}
  std::int64_t elements() const { return std::int64_t{rows} * width; }

  int rows;
  int width;
};

Step plan_embed(Planner& planner, const NodePtr& node) {
  const Weight& table = node->as<op::Embed>()->table;
  const Region packed = planner.weight(table, RowOrder(table.rows()));
  const Value& last_tokens = node->inputs[1];
  const int slots = last_tokens ? narrow(last_tokens.type().elements(planner.bounds())) : 0;
  const int coding = block_coding_of(table).value().number();
  return [node, &table, packed, coding, slots, launch = Elementwise(planner, "embed")](Recorder& recorder) {
    const Matrix out(recorder, {node});
    launch(recorder, out.elements(), packed, code_of(table.encoding().type), coding, narrow(table.rows()),
           recorder.region(node->inputs[0]), recorder.region(node->inputs[1]), slots, node->as<op::Embed>()->scale,
           recorder.region({node}), type_of({node}), out.rows, out.width);
  };
}

Step plan_overlay_rows(Planner& planner, const NodePtr& node) {
  return [node, launch = Elementwise(planner, "overlay_rows")](Recorder& recorder) {
    const std::vector<Value>& in = node->inputs;
    const Matrix x(recorder, in[0]);
    launch(recorder, x.elements(), recorder.region(in[0]), type_of(in[0]), recorder.region(in[1]), type_of(in[1]),
           recorder.region(in[2]), recorder.region({node}), type_of({node}), int{node->as<op::OverlayRows>()->add},
           x.rows, x.width);
  };
}

Step plan_write_rows(Planner& planner, const NodePtr& node) {
  return [node, launch = Elementwise(planner, "write_rows")](Recorder& recorder) {
    const std::vector<Value>& in = node->inputs;
    const Matrix x(recorder, in[0]);
    launch(recorder, x.elements(), recorder.region(in[0]), type_of(in[0]), recorder.region(in[1]), type_of(in[1]),
           recorder.region(in[2]), x.rows, x.width);
  };
}

Step plan_cache_write(Planner& planner, const NodePtr& node) {
  return [node, launch = Elementwise(planner, "cache_write")](Recorder& recorder) {
    const auto& [layer, part] = *node->as<op::CacheWrite>();
    const Value& x = node->inputs[0];
    const std::int64_t elements = x.type().elements(recorder.extents());
    const std::int64_t rows = x.shape().front().at(recorder.extents());
    const PageShape& cache = recorder.cache().shape(layer);
    launch(recorder, elements, recorder.region(x), type_of(x), recorder.region(node->inputs[1]),
           recorder.cache().layer_for_rows(layer, elements / rows), cached_code_of(cache.type), static_cast<int>(part),
           cache.kv_heads, cache.head_size, narrow(rows));
  };
}

Step plan_rope_tables(Planner& planner, const NodePtr& node) {
  const auto& tables = *node->as<op::RopeTables>();
  std::vector<float> both = tables.frequencies;
  both.insert(both.end(), tables.long_frequencies.begin(), tables.long_frequencies.end());
  const Region frequencies = planner.floats(both);
  const Region axes = planner.constant(std::as_bytes(std::span(tables.axis)));
  return [node, frequencies, axes, launch = Elementwise(planner, "rope_tables")](Recorder& recorder) {
    const Value& is_long = node->inputs[1];
    const Matrix table(recorder, {node});
    launch(recorder, table.elements(), recorder.region(node->inputs[0]), recorder.region(is_long),
           int{static_cast<bool>(is_long)}, frequencies, axes, node->as<op::RopeTables>()->amplitude,
           recorder.region({node, 0}), recorder.region({node, 1}), table.rows, table.width);
  };
}

Step plan_rope(Planner& planner, const NodePtr& node) {
  if (!rope_layout(*node)) throw GraphError("the OpenCL back end does not support the tables of this Rope");
  return [node, launch = Elementwise(planner, "rope")](Recorder& recorder) {
    const auto& rope = *node->as<op::Rope>();
    const auto [outer, shared, inner] = *rope_layout(*node, recorder.extents());
    const std::vector<Value>& in = node->inputs;
    const Matrix x(recorder, in[0]);
    launch(recorder, x.elements(), recorder.region(in[0]), type_of(in[0]), recorder.region(in[1]),
           recorder.region(in[2]), type_of(in[1]), recorder.region({node}), type_of({node}), code_of(rope.pairing),
           narrow(rope.rotated_width), narrow(rope.table_width), narrow(outer), narrow(shared), narrow(inner), x.width);
  };
}

}  // namespace

Step plan_step(Planner& planner, const NodePtr& node) {
  if (is_strided(*node)) return plan_strided(planner, node);
  if (node->as<op::Gather>()) return plan_gather(planner, node);
  if (node->as<op::Embed>()) return plan_embed(planner, node);
  if (node->as<op::OverlayRows>()) return plan_overlay_rows(planner, node);
  if (node->as<op::WriteRows>()) return plan_write_rows(planner, node);
  if (node->as<op::Norm>()) return plan_norm(planner, node);
  if (node->as<op::RopeTables>()) return plan_rope_tables(planner, node);
  if (node->as<op::Rope>()) return plan_rope(planner, node);
  if (node->as<op::CacheWrite>()) return plan_cache_write(planner, node);
  if (node->as<op::PagedAttention>()) return plan_paged_attention(planner, node);
  if (node->as<op::SegmentAttention>()) return plan_segment_attention(planner, node);
  if (node->as<op::GatedDelta>()) return plan_gated_delta(planner, node);
  if (node->as<op::Linear>()) return plan_linear(planner, node);
  if (node->as<op::Route>()) return plan_route(planner, node);
  if (node->as<op::ExpertLinear>()) return plan_expert_linear(planner, node);
  if (node->as<op::ExpertSum>()) return plan_expert_sum(planner, node);
  if (node->as<op::SetHistory>()) return plan_set_history(planner, node);
  if (node->as<op::Sample>()) return plan_sample(planner, node);
  if (node->inputs.empty() || node->as<op::Reshape>()) return {};
  throw GraphError("the OpenCL back end has no kernel for " + std::string(name_of(node->op)));
}

}  // namespace windlass::gpu
