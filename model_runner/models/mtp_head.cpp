#include "model_runner/models/mtp_head.h"

#include "model_runner/model.h"
#include "model_runner/models/step_layout.h"
#include "model_runner/models/vocabulary.h"

namespace windlass {
namespace {

StepLayout layout_of_head(const Decoder& decoder, const Module& root, const CachePlan& cache) {
  return {cache, decoder.config.position_axes, root.precision(), static_cast<int>(decoder.layers.size())};
}

// The stream after the head's attention.
Value join_and_attend(const MtpHead& head, const Decoder& decoder, const Module& root, StepLayout& layout,
                      const Value& hidden, const Value& last_tokens) {
  const Module w = root[head.module];
  Value embedded =
      embed(embedding_table(root, decoder.config), input(port::kTokens, {DType::i32, {Symbol::tokens}}), last_tokens);
  if (head.blanks_first_embedding) embedded = embedded * input(port::kPastFirst, {DType::f32, {Symbol::tokens, 1}});
  const Value both = concat({head.embedding_norm(embedded, w), head.hidden_norm(hidden, w)}, 1);
  const Value x = linear(both, w[head.projection], decoder.config.hidden, Bias::no);
  return add_sublayer(x, root[head.layer_module], head.layer.mixer_norms, [&](const Value& h, const Module& module) {
    return layout.mix(std::get<Attention>(head.layer.mixer), 0, h, module);
  });
}

}  // namespace

LayerMemory head_memory(const MtpHead& head, const Decoder& decoder, DType type) {
  return layer_memories({.layers = {head.layer}, .cache_type = decoder.cache_type}, type).front();
}

// A graph has only what its outputs need, which here is three small products.
Graph build_head_cache_graph(const MtpHead& head, const Decoder& decoder, const Module& root, const CachePlan& cache) {
  StepLayout layout = layout_of_head(decoder, root, cache);
  join_and_attend(head, decoder, root, layout,
                  state(port::kHidden, {DType::f32, {Symbol::tokens, decoder.config.hidden}}),
                  state(port::kLastTokens, {DType::i32, {Symbol::slots}}));
  const auto& [keys, values] = layout.writes(0);
  return {"head_cache", {{"keys", keys, Output::Kind::effect}, {"values", values, Output::Kind::effect}}};
}

Graph build_head_graph(const MtpHead& head, const Decoder& decoder, const Module& root, const CachePlan& cache) {
  StepLayout layout = layout_of_head(decoder, root, cache);
  const Value table = state(port::kHidden, {DType::f32, {Symbol::embeddings, decoder.config.hidden}});
  const Value rows = input(port::kHiddenRows, {DType::i32, {Symbol::tokens}});
  Value x = join_and_attend(head, decoder, root, layout, gather(table, rows, 0), {});
  x = add_sublayer(x, root[head.layer_module], head.layer.feed_forward_norms, head.layer.feed_forward);

  const auto norm = [&](const Value& stream) { return head.final_norm(stream, root[head.module]); };
  const Value drawn = gather(x, input(port::kLogitRows, {DType::i32, {Symbol::rows}}), 0);
  const Value logits = linear(norm(drawn), output_head(root, decoder.config), root.precision());
  return {"draft",
          {{port::kDraftLogits, logits, Output::Kind::state},
           {"chained", write_rows(head.chains_after_norm ? norm(x) : x, table, rows), Output::Kind::effect}}};
}

}  // namespace windlass
