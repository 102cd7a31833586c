#include "model_runner/models/attention.h"

namespace windlass {

Value AttentionStep::project(const Value& x, const Module& w, int heads, Bias bias) const {
  return split_heads(linear(x, w, std::int64_t{heads} * attention.head_size, bias), attention.head_size);
}

Heads AttentionStep::project(const Value& x, const Module& w, Bias bias) const {
  return {project(x, w["q_proj"], attention.heads, bias), project(x, w["k_proj"], attention.kv_heads, bias),
          project(x, w["v_proj"], attention.kv_heads, bias)};
}

Value AttentionStep::attend(const Value& q, const Value& k, const Value& v, Weight sinks) const {
  writes = {cache_write({layer, CachePart::keys}, k, table.slots),
            cache_write({layer, CachePart::values}, v, table.slots)};
  return attend(q, std::move(sinks));
}

Value AttentionStep::attend(const Value& q, Weight sinks) const {
  op::PagedAttention attributes{.layer = layer,
                                .kv_heads = attention.kv_heads,
                                .scale = attention.scale,
                                .precision = precision,
                                .window = attention.window,
                                .sinks = std::move(sinks),
                                .growth = attention.growth};
  return flatten(
      paged_attention(std::move(attributes), q, writes.keys, writes.values, table.sequences, table.pages, key_ends), 1);
}

}  // namespace windlass
