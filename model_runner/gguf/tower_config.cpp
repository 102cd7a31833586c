// An mmproj file's metadata as config.json and preprocessor_config.json. What it does not record keeps the value that
// the family's published checkpoints have.
#include <algorithm>

#include "model_runner/gguf/tokens.h"
#include "model_runner/gguf/translation.h"

namespace windlass::gguf {
namespace {

struct TowerReading {
  const Container& file;
  Keys keys;
  Keys decoder_keys;
  Tower tower;

  Json& vision() { return tower.config["vision_config"]; }
  Json& text() { return tower.config["text_config"]; }
  std::int64_t size(const char* name) { return vision().at(name).get<std::int64_t>(); }
};

void siglip_tower(TowerReading& r) {
  r.vision()["image_size"] = r.keys.size("image_size");
  r.vision()["layer_norm_eps"] = r.keys.get<double>("attention.layer_norm_epsilon");
}

void idefics3_tower(TowerReading& r) {
  siglip_tower(r);
  r.tower.config["scale_factor"] = r.keys.size("projector.scale_factor");
  r.keys.copy<std::int64_t>("preproc_image_size", r.tower.image_processor["size"] = Json::object(), "longest_edge");
}

void gemma3_tower(TowerReading& r) {
  siglip_tower(r);
  const std::int64_t across = r.size("image_size") / r.size("patch_size") / r.keys.size_or("projector.scale_factor", 4);
  r.tower.config["mm_tokens_per_image"] = across * across;
}

// Images see both ways in the models that have no inputs for each layer.
void gemma4_tower(TowerReading& r) {
  const TensorShape& table = r.file.tensor("v.position_embd.weight").shape;
  r.vision().update({{"head_dim", r.file.tensor("v.blk.0.attn_q_norm.weight").shape.front()},
                     {"num_key_value_heads", r.size("num_attention_heads")},
                     {"position_embedding_size", table[table.size() / 2]},
                     {"pooling_kernel_size", r.keys.size_or("projector.scale_factor", 3)},
                     {"use_clipped_linears", r.file.has("v.blk.0.attn_q.input_max")},
                     {"standardize", r.file.has("v.std_bias")}});
  if (r.text().at("hidden_size_per_layer_input") == 0) r.text()["use_bidirectional_attention"] = "vision";
}

void qwen_tower(TowerReading& r) {
  r.text()["rope_parameters"]["mrope_section"] = mrope_section(r.decoder_keys);
  r.vision().update({{"depth", r.size("num_hidden_layers")},
                     {"num_heads", r.size("num_attention_heads")},
                     {"spatial_merge_size", r.keys.size_or("spatial_merge_size", 2)}});
}

void qwen2_tower(TowerReading& r) {
  qwen_tower(r);
  const auto width = static_cast<double>(r.size("hidden_size"));
  r.vision().update(
      {{"embed_dim", width}, {"mlp_ratio", (static_cast<double>(r.size("intermediate_size")) + 0.5) / width}});
}

void qwen2_5_tower(TowerReading& r) {
  qwen_tower(r);
  r.vision().update({{"tokens_per_second", 2}, {"window_size", r.keys.size_or("window_size", 112)}});
  Json& full = r.vision()["fullatt_block_indexes"] = Json::array();
  const std::int64_t period = r.keys.size("n_wa_pattern");
  for (std::int64_t block = period - 1; block < r.size("depth"); block += period) full.push_back(block);
}

void qwen3_tower(TowerReading& r) {
  qwen_tower(r);
  r.vision()["num_position_embeddings"] = r.file.tensor("v.position_embd.weight").shape.front();
  r.vision()["deepstack_visual_indexes"] = deepstack_blocks(r.file);
}

struct Pairing {
  const char* projector;
  const char* architecture;
  const char* model_type;
  const char* image_token;
  void (*finish)(TowerReading&);
};

constexpr std::array kPairings{
    Pairing{"idefics3", "llama", "idefics3", "<image>", idefics3_tower},
    Pairing{"gemma3", "gemma3", "gemma3", kGemma3ImageToken, gemma3_tower},
    Pairing{"gemma4v", "gemma4", "gemma4", "<|image|>", gemma4_tower},
    Pairing{"qwen2vl_merger", "qwen2vl", "qwen2_vl", "<|image_pad|>", qwen2_tower},
    Pairing{"qwen2.5vl_merger", "qwen2vl", "qwen2_5_vl", "<|image_pad|>", qwen2_5_tower},
    Pairing{"qwen3vl_merger", "qwen3vl", "qwen3_vl", "<|image_pad|>", qwen3_tower},
    Pairing{"qwen3vl_merger", "qwen3vlmoe", "qwen3_vl_moe", "<|image_pad|>", qwen3_tower},
    Pairing{"qwen3vl_merger", "qwen35", "qwen3_5", "<|image_pad|>", qwen3_tower},
    Pairing{"qwen3vl_merger", "qwen35moe", "qwen3_5_moe", "<|image_pad|>", qwen3_tower},
};

const Pairing* find_pairing(const Container& projector, const Container& decoder) {
  const std::string architecture = architecture_of(decoder);
  const auto* const found = std::ranges::find_if(kPairings, [&](const Pairing& pairing) {
    return pairing.projector == projector_of(projector) && pairing.architecture == architecture;
  });
  return found == kPairings.end() ? nullptr : found;
}

}  // namespace

std::string projector_of(const Container& file) {
  const Config& metadata = file.metadata();
  return metadata.get("clip.vision.projector_type", metadata.get<std::string>("clip.projector_type", ""));
}

std::vector<int> deepstack_blocks(const Container& file) {
  std::vector<int> blocks;
  for (const auto& [name, tensor] : file.tensors()) {
    const Name parts(name, "v.deepstack.");
    if (parts.layer >= 0 && parts.module + parts.part == "norm.weight") blocks.push_back(parts.layer);
  }
  std::ranges::sort(blocks);
  return blocks;
}

bool tower_fits(const Container& projector, const Container& decoder, const Tokens& tokens) {
  const Pairing* pairing = find_pairing(projector, decoder);
  return pairing != nullptr && tokens.find(pairing->image_token) &&
         Keys(projector, "clip.vision.").get<std::int64_t>("projection_dim", 0) ==
             decoder.tensor("token_embd.weight").columns();
}

Tower tower_config(const Container& projector, const Container& decoder, const Tokens& tokens, const Json& text) {
  if (!tower_fits(projector, decoder, tokens))
    projector.refuse("is not a supported vision tower for " + decoder.name());
  const Pairing& pairing = *find_pairing(projector, decoder);
  TowerReading r{projector, {projector, "clip.vision."}, {decoder, architecture_of(decoder) + "."}, {}};
  const std::int64_t width = r.keys.size("embedding_length");
  // The files' own `feed_forward_length` is often wrong.
  const StoredTensor& up = projector.tensor("v.blk.0.ffn_up.weight");
  r.tower.config = {{"model_type", pairing.model_type},
                    {"text_config", text},
                    {"tie_word_embeddings", text.at("tie_word_embeddings")},
                    {"image_token_id", *tokens.find(pairing.image_token)},
                    {"video_token_id", tokens.find("<|video_pad|>").value_or(0)},
                    {"vision_config",
                     {{"hidden_size", width},
                      {"intermediate_size", up.columns() == width ? up.rows() : up.columns()},
                      {"num_hidden_layers", r.keys.size("block_count")},
                      {"num_attention_heads", r.keys.size("attention.head_count")},
                      {"patch_size", r.keys.size("patch_size")}}}};
  r.tower.image_processor = {{"image_mean", r.keys.get<std::vector<double>>("image_mean")},
                             {"image_std", r.keys.get<std::vector<double>>("image_std")}};
  pairing.finish(r);
  return r.tower;
}

}  // namespace windlass::gguf
