#include "model_runner/models/decoder.h"

#include <cmath>

#include "model_runner/model.h"

namespace windlass {
namespace {

Value integers(const char* name, Shape shape) { return input(name, {DType::i32, std::move(shape)}); }

Layer first_layer(const Decoder& decoder, DType precision) {
  const DecoderConfig& config = decoder.config;
  const Angles angles = rope_tables(config.rope, integers(port::kPositions, {config.position_axes, Symbol::tokens}));
  return {.config = config,
          .precision = precision,
          .angles = decoder.widen_angles ? decoder.widen_angles(angles) : angles,
          .slots = integers(port::kSlots, {Symbol::tokens}),
          .sequences = integers(port::kSequences, {Symbol::sequences, kWordsOf<SequenceRow>}),
          .pages = integers(port::kPages, {Symbol::pages})};
}

}  // namespace

Heads Layer::project(const Value& x, const Module& w, Bias bias) const {
  const auto heads = [&](const char* name, std::int64_t count) {
    return split_heads(linear(x, w[name], count * config.head_size, bias), config.head_size);
  };
  return {heads("q_proj", config.heads), heads("k_proj", config.kv_heads), heads("v_proj", config.kv_heads)};
}

Value Layer::attend(const Value& q, const Value& k, const Value& v) const {
  const op::PagedAttention attributes{.layer = index,
                                      .kv_heads = config.kv_heads,
                                      .scale = 1 / std::sqrt(static_cast<float>(config.head_size)),
                                      .precision = precision};
  const Value keys_written = cache_write({index, CachePart::keys}, k, slots);
  const Value values_written = cache_write({index, CachePart::values}, v, slots);
  return flatten(paged_attention(attributes, q, keys_written, values_written, sequences, pages), 1);
}

Sublayer gated_feed_forward(Bias bias) {
  return [bias](const Value& x, const Module& w, const Layer& layer) {
    const Value h = layer.norm(x, w["post_attention_layernorm"]);
    return gated_mlp(h, w["mlp"], layer.config.intermediate, layer.config.activation, bias);
  };
}

Value embedding_state(int level, std::int64_t width, DType precision) {
  return state("embeddings_" + std::to_string(level), {precision, {Symbol::embeddings, width}});
}

Graph build_text_graph(const Decoder& decoder, const Module& root, int embedding_levels) {
  const DecoderConfig& config = decoder.config;
  const Module model = root.first_of({"model.language_model", "model.text_model", "model"});
  const Weight table = model["embed_tokens"].vocabulary_matrix({config.vocabulary, config.hidden});
  const Weight head = config.tied ? table : root["lm_head"].vocabulary_matrix({config.vocabulary, config.hidden});

  const Value embedding_rows = integers(port::kEmbeddingRows, {Symbol::tokens});
  const auto overlay = [&](const Value& x, int level) {
    if (level >= embedding_levels) return x;
    return overlay_rows(x, embedding_state(level, config.hidden, root.precision()), embedding_rows, level > 0);
  };

  const Value last_tokens = state(port::kLastTokens, {DType::i32, {Symbol::slots}});
  Value x = embed(table, integers(port::kTokens, {Symbol::tokens}), last_tokens);
  Layer layer = first_layer(decoder, root.precision());
  for (; layer.index < config.layers; ++layer.index) {
    const Module w = model["layers"][layer.index];
    x = overlay(x, layer.index);
    x = x + decoder.attention(x, w, layer);
    // After the last attention, no token reads another.
    if (layer.index == config.layers - 1) x = gather(x, integers(port::kLogitRows, {Symbol::rows}), 0);
    x = x + decoder.feed_forward(x, w, layer);
  }
  const Value logits = linear(layer.norm(x, model["norm"]), head, root.precision());
  return {"text", {{port::kLogits, logits, Output::Kind::state}}};
}

}  // namespace windlass
