// The passes. graph/compiler.cpp has their order, and docs/compiler.md what each does.
#pragma once

#include "graph/passes/rewriter.h"

namespace windlass::passes {

Graph canonicalise(const Graph& graph, Rewriter& rewriter);
Graph fuse_rope(const Graph& graph, Rewriter& rewriter);
Graph scale_activations(const Graph& graph, Rewriter& rewriter);
Graph fold_bias(const Graph& graph, Rewriter& rewriter);
Graph fold_attention_gate(const Graph& graph, Rewriter& rewriter);
Graph fold_activation(const Graph& graph, Rewriter& rewriter);
Graph fold_factor(const Graph& graph, Rewriter& rewriter);
Graph fold_residual(const Graph& graph, Rewriter& rewriter);
Graph fold_scales(const Graph& graph, Rewriter& rewriter);
Graph fold_head_norm(const Graph& graph, Rewriter& rewriter);
Graph fold_rope(const Graph& graph, Rewriter& rewriter);
Graph fold_cache_write(const Graph& graph, Rewriter& rewriter);
Graph narrow_activations(const Graph& graph, Rewriter& rewriter);
Graph fold_shared_expert(const Graph& graph, Rewriter& rewriter);
Graph merge_linears(const Graph& graph, Rewriter& rewriter);
Graph fold_norm(const Graph& graph, Rewriter& rewriter);

}  // namespace windlass::passes
