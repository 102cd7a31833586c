#include "model_runner/models/step_layout.h"

#include "graph/sampling.h"
#include "model_runner/model.h"

namespace windlass {

static_assert(sizeof(SequenceRow) == sizeof(StateRow));

StepLayout::StepLayout(CachePlan cache, int position_axes, DType precision, int first_layer)
    : cache_(std::move(cache)),
      precision_(precision),
      first_layer_(first_layer),
      positions_(input(port::kPositions, {DType::i32, {position_axes, Symbol::tokens}})),
      long_rope_(input(port::kLongRope, {DType::i32, {Symbol::tokens}})),
      key_ends_(input(port::kKeyEnds, {DType::i32, {Symbol::tokens}})),
      pages_(input(port::kPages, {DType::i32, {Symbol::pages}})) {}

Value StepLayout::mix(const Attention& attention, int layer, const Value& x, const Module& w) {
  const int owner = first_layer_ + attention.kv_source.value_or(layer);
  return attention.equations(x, w["self_attn"],
                             {.attention = attention,
                              .layer = owner,
                              .precision = precision_,
                              .angles = angles_of(*attention.rotary),
                              .table = table_of(owner),
                              .key_ends = attention.two_way_images ? key_ends_ : Value{},
                              .writes = writes_[owner]});
}

Value StepLayout::mix(const Recurrence& recurrence, int layer, const Value& x, const Module& w) {
  return recurrence.mix(x, w["linear_attn"], first_layer_ + layer, table_of(first_layer_ + layer));
}

const Angles& StepLayout::angles_of(const Rotary& rotary) {
  Angles& angles = angles_[&rotary];
  if (angles.cos) return angles;
  angles = rope_tables(rotary.tables, positions_, rotary.tables.long_frequencies.empty() ? Value{} : long_rope_);
  if (rotary.widen) angles = rotary.widen(angles);
  return angles;
}

const PageTable& StepLayout::table_of(int layer) {
  const int index = cache_.tables.at(layer);
  PageTable& table = tables_[index];
  if (table.pages) return table;
  table = {input(port::of_table(port::kSlots, index), {DType::i32, {Symbol::tokens}}),
           input(port::of_table(port::kSequences, index), {DType::i32, {Symbol::sequences, kWordsOf<SequenceRow>}}),
           pages_};
  return table;
}

}  // namespace windlass
