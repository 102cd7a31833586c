// A sum becomes the residual of the op that makes one of its terms.
#include "graph/passes/linear_parts.h"
#include "graph/passes/passes.h"

namespace windlass::passes {
namespace {

class ResidualFolder {
 public:
  explicit ResidualFolder(Rewriter& rewriter) : rewriter_(rewriter) {}

  Value operator()(const Value& value) const {
    if (!value.node->as<op::Add>()) return {};
    const Value& a = value.node->inputs[0];
    const Value& b = value.node->inputs[1];
    if (a.shape() != b.shape() || !is_float(a.dtype()) || !is_float(b.dtype())) return {};
    const Value folded = fold(a, b, value.dtype());
    return folded ? rewriter_.accept(folded) : Value{};
  }

 private:
  // An ExpertSum is asked first, which leaves a shared expert to run after the routed ones.
  Value fold(const Value& a, const Value& b, DType type) const {
    for (const auto into :
         {&ResidualFolder::into_expert_sum, &ResidualFolder::into_linear, &ResidualFolder::into_norm}) {
      for (const auto& [term, residual] : {std::pair{a, b}, {b, a}}) {
        const Value sum = rewriter_.is_shared(term) ? Value{} : (this->*into)(term, residual);
        if (!sum) continue;
        if (Value typed = with_type(sum, type); rewriter_.supported(typed)) return typed;
      }
    }
    return {};
  }

  // x + (routed + shared) is routed + (shared + x).
  Value into_expert_sum(const Value& term, const Value& residual) const {
    using enum op::ExpertSum::Operand;
    const auto* sum = term.node->as<op::ExpertSum>();
    if (!sum) return {};
    const std::vector<Value>& inputs = term.node->inputs;
    const Value both = inputs[kResidual] ? fold(inputs[kResidual], residual, DType::f32) : residual;
    return both ? expert_sum(*sum, inputs[kY], inputs[kWeights], both) : Value{};
  }

  Value into_linear(const Value& term, const Value& residual) const {
    auto linear = sole_linear(term, rewriter_);
    if (!linear || linear->operands.residual || !linear->has_one_plain_section()) return {};
    linear->operands.residual = residual;
    return linear->build().front();
  }

  Value into_norm(const Value& term, const Value& residual) const {
    const auto* norm = term.node->as<op::Norm>();
    return norm && !term.node->inputs[1] ? fused_norm(*norm, term.node->inputs[0], residual) : Value{};
  }

  Rewriter& rewriter_;
};

}  // namespace

Graph fold_residual(const Graph& graph, Rewriter& rewriter) { return rewriter.apply(graph, ResidualFolder(rewriter)); }

}  // namespace windlass::passes
