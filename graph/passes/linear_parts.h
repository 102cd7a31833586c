// A Linear or ExpertLinear node taken apart, to be changed and built again.
#pragma once

#include <optional>

#include "graph/attributes.h"
#include "graph/build.h"
#include "graph/passes/rewriter.h"

namespace windlass::passes {

struct LinearParts {
  op::Linear op;
  LinearOperands operands;
  std::vector<DType> types;
  int experts = 0;  // with `choices`, for an ExpertLinear
  Value choices;

  explicit LinearParts(const Node& node);

  // Whether it is only a product and a bias.
  bool has_no_epilogue() const { return works_only_on_heads() && !op.rope && !op.sections.front().head_norm; }
  // Whether it has no epilogue but a head norm and RoPE.
  bool works_only_on_heads() const;
  // Whether it has a single output, neither normalised by head, rotated nor cached.
  bool has_one_plain_section() const;
  std::vector<Value> build() const;
  // For a Linear of one section.
  Value build_as(DType type) const;
};

// The one-section Linear that makes `value`, if nothing else reads that value. Declines if something does.
std::optional<LinearParts> sole_linear(const Value& value, Rewriter& rewriter);
// The same, or an ExpertLinear.
std::optional<LinearParts> sole_product(const Value& value, Rewriter& rewriter);

// For Linear + bias, the Linear with that bias, declared in the sum's type. Otherwise absent.
Value with_bias_folded(const Value& sum, Rewriter& rewriter);

// Whether the rows of two Linears could be those of one: the same input, treated the same way.
bool can_stack(const LinearParts& a, const LinearParts& b);
// Appends the weights and bias of `from`.
void stack(op::Linear& onto, const op::Linear& from);

}  // namespace windlass::passes
