// Every choice of the back end that may depend on what else a step holds, and that changes how a sum is rounded.
#pragma once

namespace windlass::gpu {

struct BatchPolicy {
  bool is_invariant = false;

  // Whether a product's sums are cut wherever that evens out the work (stream-K). Otherwise the weights' shape alone
  // decides (split-K), and a kernel that takes whole tiles cuts its sums at the same places.
  bool evens_out_sums() const { return !is_invariant; }
  // Whether some counts of rows, mostly the fewest, get kernels that add their terms in an order of their own.
  bool reorders_for_few_rows() const { return !is_invariant; }
  // Whether a norm may be deferred past the next product, which only some kernels can do.
  bool defers_norms() const { return !is_invariant; }
  // Whether a sequence's keys are split by its share of the step. Otherwise they are cut at fixed positions.
  bool evens_out_keys() const { return !is_invariant; }
  // Whether sampling cuts a row into more slices when there are few rows.
  bool evens_out_logits() const { return !is_invariant; }
  // Whether compilers may fuse a product and a sum, which they do differently in each kernel that shares some code.
  bool contracts_arithmetic() const { return !is_invariant; }
};

}  // namespace windlass::gpu
