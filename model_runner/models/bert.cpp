// BERT, and RoBERTa and XLM-RoBERTa, which count positions from one past the padding token's id.
#include "model_runner/models/families.h"
#include "model_runner/models/tower.h"

namespace windlass {
namespace {

struct Bert {
  DecoderConfig config;
  const char* prefix;  // of a checkpoint that was saved with a head
  int position_rows;
  int token_types;

  Module trunk(const Module& root) const { return root[prefix].exists() ? root[prefix] : root; }

  Value embeddings(const Module& w) const {
    const auto look_up = [&](const Weight& table, const char* ids) {
      return embed(table, input(ids, {DType::i32, {Symbol::tokens}}));
    };
    const Value words =
        look_up(w["word_embeddings"].vocabulary_matrix({config.vocabulary, config.hidden}), port::kTokens);
    const Value types =
        look_up(w["token_type_embeddings"].float_matrix({token_types, config.hidden}), port::kTokenTypes);
    const Value places =
        look_up(w["position_embeddings"].float_matrix({position_rows, config.hidden}), port::kPositions);
    return layer_norm(words + types + places, w["LayerNorm"], config.epsilon);
  }

  Value add_and_norm(const Value& x, const Value& residual, const Module& w) const {
    return layer_norm(linear(x, w["dense"], config.hidden, Bias::yes) + residual, w["LayerNorm"], config.epsilon);
  }

  Value states(const Module& root, bool picks_rows) const {
    const Value segments = input(port::kSegments, {DType::i32, {Symbol::sequences, kWordsOf<SegmentRow>}});
    Value x = embeddings(trunk(root)["embeddings"]);
    for (int index = 0; index < config.layers; ++index) {
      const Module w = trunk(root)["encoder.layer"][index];
      const auto heads = [&](const char* name) {
        return split_heads(linear(x, w["attention.self"][name], config.hidden, Bias::yes), config.head_size);
      };
      Value seen = attend_within(segments, {heads("query"), heads("key"), heads("value")}, w.precision());
      // After the last attention, no token reads another.
      if (picks_rows && index + 1 == config.layers) {
        const Value rows = input(port::kLogitRows, {DType::i32, {Symbol::rows}});
        seen = gather(seen, rows, 0);
        x = gather(x, rows, 0);
      }
      x = add_and_norm(seen, x, w["attention.output"]);
      const Value inner = linear(x, w["intermediate.dense"], config.intermediate, Bias::yes);
      x = add_and_norm(activate(inner, config.activation), x, w["output"]);
    }
    return x;
  }
};

Bert read_bert(const Config& settings, const char* prefix) {
  settings.require<std::string>("position_embedding_type", "absolute");
  settings.require("is_decoder", false);
  DecoderConfig config;
  config.layers = settings.size("num_hidden_layers", 12);
  config.hidden = settings.size("hidden_size", 768);
  config.heads = settings.size("num_attention_heads", 12);
  if (config.hidden % config.heads != 0) settings.refuse("num_attention_heads", "must divide hidden_size");
  config.head_size = config.hidden / config.heads;
  config.intermediate = settings.size("intermediate_size", 3072);
  config.vocabulary = settings.size("vocab_size");
  config.max_positions = settings.size("max_position_embeddings", 512);
  config.epsilon = static_cast<float>(settings.positive("layer_norm_eps", 1e-12));
  config.activation = read_activation(settings, Activation::gelu);
  return {config, prefix, config.max_positions, settings.size("type_vocab_size", 2)};
}

// `classifier` gives the modules of its two layers.
Architecture encoder_of(const Bert& model, std::optional<TokenId> padding_token,
                        decltype(Encoder::classifier) classifier) {
  return {.decoder = Decoder{.config = model.config},
          .encoder = Encoder{.states = std::bind_front(&Bert::states, model),
                             .classifier = std::move(classifier),
                             .padding_token = padding_token,
                             .has_token_types = model.token_types > 1}};
}

}  // namespace

Architecture bert(const Settings& settings) {
  return encoder_of(read_bert(settings.config, "bert"), {},
                    [](const Module& root) { return std::pair(root["bert.pooler.dense"], root["classifier"]); });
}

Architecture roberta(const Settings& settings) {
  Bert model = read_bert(settings.config, "roberta");
  const auto padding = settings.config.get<std::int64_t>("pad_token_id", 1);
  if (padding < 0 || padding + 1 >= model.position_rows) settings.config.refuse("pad_token_id", "leaves no positions");
  model.config.max_positions -= static_cast<int>(padding) + 1;
  return encoder_of(model, padding, [](const Module& root) {
    return std::pair(root["classifier.dense"], root["classifier.out_proj"]);
  });
}

}  // namespace windlass
