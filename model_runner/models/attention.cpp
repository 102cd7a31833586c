#include "model_runner/models/attention.h"

#include "model_runner/model.h"

namespace windlass {

StepLayout::StepLayout(int position_axes, DType precision)
    : precision_(precision),
      positions_(input(port::kPositions, {DType::i32, {position_axes, Symbol::tokens}})),
      slots_(input(port::kSlots, {DType::i32, {Symbol::tokens}})),
      sequences_(input(port::kSequences, {DType::i32, {Symbol::sequences, kWordsOf<SequenceRow>}})),
      pages_(input(port::kPages, {DType::i32, {Symbol::pages}})) {}

Value StepLayout::mix(const Attention& attention, int layer, const Value& x, const Module& w) {
  const Rotary& rotary = *attention.rotary;
  Angles& angles = angles_[&rotary];
  if (!angles.cos) {
    angles = rope_tables(rotary.tables, positions_);
    if (rotary.widen) angles = rotary.widen(angles);
  }
  return attention.equations(x, w["self_attn"], {attention, *this, layer, angles});
}

Heads AttentionStep::project(const Value& x, const Module& w, Bias bias) const {
  const auto heads = [&](const char* name, std::int64_t count) {
    return split_heads(linear(x, w[name], count * attention.head_size, bias), attention.head_size);
  };
  return {heads("q_proj", attention.heads), heads("k_proj", attention.kv_heads), heads("v_proj", attention.kv_heads)};
}

Value AttentionStep::attend(const Value& q, const Value& k, const Value& v) const {
  const op::PagedAttention attributes{
      .layer = layer, .kv_heads = attention.kv_heads, .scale = attention.scale, .precision = layout.precision_};
  const Value keys_written = cache_write({layer, CachePart::keys}, k, layout.slots_);
  const Value values_written = cache_write({layer, CachePart::values}, v, layout.slots_);
  return flatten(paged_attention(attributes, q, keys_written, values_written, layout.sequences_, layout.pages_), 1);
}

}  // namespace windlass
