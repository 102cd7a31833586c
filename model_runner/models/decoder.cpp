#include "model_runner/models/decoder.h"

#include <algorithm>
#include <cmath>

#include "model_runner/model.h"
#include "model_runner/models/step_layout.h"
#include "model_runner/models/vocabulary.h"

namespace windlass {
namespace {

Value integers(const char* name, Shape shape) { return input(name, {DType::i32, std::move(shape)}); }

Value logit_rows() { return integers(port::kLogitRows, {Symbol::rows}); }

struct Stream {
  int embedding_levels = 0;
  bool reads_slots = true;  // for the tokens that the host has not seen
  Value rows{};             // those wanted of the last layer, if not all
};

Value run_layers(const Decoder& decoder, const Module& root, StepLayout& layout, const Stream& stream) {
  const DecoderConfig& config = decoder.config;
  const Module model = decoder_module(root);
  const Weight table = embedding_table(root, config);

  const Value embedding_rows = integers(port::kEmbeddingRows, {Symbol::tokens});
  const auto overlay = [&](const Value& x, int level) {
    if (level >= stream.embedding_levels) return x;
    return overlay_rows(x, embedding_state(level, config.hidden, root.precision()), embedding_rows, level > 0);
  };

  const Value last_tokens = stream.reads_slots ? state(port::kLastTokens, {DType::i32, {Symbol::slots}}) : Value{};
  const Value tokens = integers(port::kTokens, {Symbol::tokens});
  const Lookup look_up = [&](const Weight& rows, float scale) { return embed(rows, tokens, last_tokens, scale); };
  Value x = overlay(look_up(table, decoder.embedding_scale(root.type())), 0);
  std::vector<Value> own_inputs(decoder.layers.size());
  if (decoder.layer_inputs) own_inputs = decoder.layer_inputs(x, look_up, model);

  for (int index = 0; index < std::ssize(decoder.layers); ++index) {
    const Layer& layer = decoder.layers[index];
    const Module w = model["layers"][index];
    const auto mix = [&](const Value& h, const Module& module) {
      return std::visit([&](const auto& mixer) { return layout.mix(mixer, index, h, module); }, layer.mixer);
    };
    x = add_sublayer(index == 0 ? x : overlay(x, index), w, layer.mixer_norms, mix);
    Value own_input = own_inputs[index];
    if (stream.rows && &layer == &decoder.layers.back()) {  // after the last mixer, no token reads another
      x = gather(x, stream.rows, 0);
      if (own_input) own_input = gather(own_input, stream.rows, 0);
    }
    x = add_sublayer(x, w, layer.feed_forward_norms, layer.feed_forward);
    if (layer.finish) x = layer.finish(x, own_input, w);
  }
  return x;
}

Value logits_of(const Value& x, const Decoder& decoder, const Module& root) {
  const Value states = decoder.final_norm(x, decoder_module(root));
  const Value logits = linear(states, output_head(root, decoder.config), root.precision());
  return decoder.after_head ? decoder.after_head(logits) : logits;
}

}  // namespace

Value add_sublayer(const Value& x, const Module& w, const Norms& norms, const TokenFunction& sublayer) {
  const Value result = sublayer(norms.before(x, w), w);
  return x + (norms.after ? norms.after(result, w) : result);
}

TokenFunction rms_norm_named(const char* name, float epsilon) {
  return [=](const Value& x, const Module& w) { return rms_norm(x, w[name], epsilon); };
}

TokenFunction offset_rms_norm_named(const char* name, float epsilon) {
  return [=](const Value& x, const Module& w) { return offset_rms_norm(x, w[name], epsilon); };
}

TokenFunction gated_feed_forward(const DecoderConfig& config, Bias bias) {
  return [width = config.intermediate, activation = config.activation, bias](const Value& x, const Module& w) {
    return gated_mlp(x, w["mlp"], width, activation, bias);
  };
}

std::shared_ptr<const Rotary> make_rotary(const RopeConfig& rope) {
  return std::make_shared<const Rotary>(Rotary{.tables = rope.tables, .long_from = rope.original_context});
}

Decoder uniform_decoder(const DecoderConfig& config, Attention::Equations attention, TokenFunction feed_forward) {
  const Layer layer{.mixer_norms = Norms{rms_norm_named("input_layernorm", config.epsilon)},
                    .mixer = Attention{.heads = config.heads,
                                       .kv_heads = config.kv_heads,
                                       .head_size = config.head_size,
                                       .scale = 1 / std::sqrt(static_cast<float>(config.head_size)),
                                       .rotary = make_rotary(config.rope),
                                       .equations = std::move(attention)},
                    .feed_forward_norms = Norms{rms_norm_named("post_attention_layernorm", config.epsilon)},
                    .feed_forward = std::move(feed_forward)};
  Decoder decoder{config, std::vector(config.layers, layer), rms_norm_named("norm", config.epsilon)};
  for (int index = 0; index < config.layers; ++index)
    decoder.layers[index].attention().window = config.window_of(index);
  return decoder;
}

std::vector<LayerMemory> layer_memories(const Decoder& decoder, DType type) {
  std::vector<LayerMemory> memories;
  for (const Layer& layer : decoder.layers) {
    LayerMemory& memory = memories.emplace_back();
    if (const auto* recurrence = std::get_if<Recurrence>(&layer.mixer)) {
      memory = recurrence->memory();
    } else if (const auto& attention = std::get<Attention>(layer.mixer); !attention.kv_source) {
      memory = {.page = {attention.kv_heads, attention.head_size, decoder.cache_type.value_or(type)},
                .window = attention.window};
    }
  }
  return memories;
}

int long_rope_from(const Decoder& decoder) {
  for (const Layer& layer : decoder.layers) {
    const auto* attention = std::get_if<Attention>(&layer.mixer);
    if (attention != nullptr && !attention->rotary->tables.long_frequencies.empty())
      return attention->rotary->long_from;
  }
  return 0;
}

bool has_two_way_images(const Decoder& decoder) {
  return std::ranges::any_of(decoder.layers, [](const Layer& layer) {
    const auto* attention = std::get_if<Attention>(&layer.mixer);
    return attention != nullptr && attention->two_way_images;
  });
}

Value embedding_state(int level, std::int64_t width, DType precision) {
  return state("embeddings_" + std::to_string(level), {precision, {Symbol::embeddings, width}});
}

Value final_states(const Decoder& decoder, const Module& root, int embedding_levels) {
  StepLayout layout(plan_cache(layer_memories(decoder, root.type())), decoder.config.position_axes, root.precision());
  const Value x = run_layers(decoder, root, layout, {.embedding_levels = embedding_levels, .rows = logit_rows()});
  return decoder.final_norm(x, decoder_module(root));
}

Graph build_text_graph(const Decoder& decoder, const Module& root, const CachePlan& cache, int embedding_levels,
                       bool keeps_hidden) {
  StepLayout layout(cache, decoder.config.position_axes, root.precision());
  const Value x = run_layers(decoder, root, layout,
                             {.embedding_levels = embedding_levels, .rows = keeps_hidden ? Value{} : logit_rows()});
  if (!keeps_hidden) return {"text", {{port::kLogits, logits_of(x, decoder, root), Output::Kind::state}}};
  // The head of the logits keeps a norm of its own, so that it computes the same bits either way.
  return {"text",
          {{port::kLogits, logits_of(gather(x, logit_rows(), 0), decoder, root), Output::Kind::state},
           {port::kHidden, decoder.final_norm(x, decoder_module(root)), Output::Kind::state}}};
}

Graph build_draft_graph(const Decoder& decoder, const Module& root, const CachePlan& cache) {
  const auto first_layer = static_cast<int>(cache.tables.size() - decoder.layers.size());
  StepLayout layout(cache, decoder.config.position_axes, root.precision(), first_layer);
  const Value x = run_layers(decoder, root, layout, {.reads_slots = false, .rows = logit_rows()});
  return {"draft", {{port::kDraftLogits, logits_of(x, decoder, root), Output::Kind::state}}};
}

}  // namespace windlass
