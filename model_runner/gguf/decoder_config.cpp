// A GGUF file's metadata as config.json.
#include <algorithm>

#include "model_runner/gguf/translation.h"

namespace windlass::gguf {
namespace {

struct Reading {
  const Container& file;
  Keys keys;
  Json config{};

  std::int64_t size(const char* name) const { return config.at(name).get<std::int64_t>(); }
  Json& rope() { return config["rope_parameters"]; }
  std::vector<float> values(const std::string& name) const { return Tensor(name, file.tensor(name)).values(); }
  bool any_layer_has(const std::string& tensor) const {
    return std::ranges::any_of(file.tensors(), [&](const auto& entry) { return entry.first.ends_with("." + tensor); });
  }
  bool layer_has(std::int64_t layer, const std::string& tensor) const {
    return file.has("blk." + std::to_string(layer) + "." + tensor);
  }
};

void refuse_the_uncomputed(const Reading& r) {
  for (const std::string& key : r.file.metadata().keys()) {
    if (key.starts_with("prism.")) r.file.metadata().refuse(key, "is not supported");
  }
  for (const char* key :
       {"attn_logit_softcapping", "attention.rope_pattern", "deepstack_mapping", "rope.scaling.yarn_ext_factor"}) {
    if (r.keys.has(key)) r.keys.refuse(key, "is not supported");
  }
  if (!r.keys.get("attention.causal", true)) r.keys.refuse("attention.causal", "is not supported");
  if (r.keys.get<std::int64_t>("pooling_type", 0) > 0)
    r.keys.refuse("pooling_type", "is not supported: serve this model's safetensors for retrieval");
}

Json read_rope(const Reading& r) {
  const Keys& keys = r.keys;
  Json rope = {{"rope_theta", keys.get("rope.freq_base", 10000.0)}};
  const auto kind = keys.get<std::string>("rope.scaling.type", "none");
  keys.copy<std::int64_t>("rope.scaling.original_context_length", rope, "original_max_position_embeddings");
  if (r.file.has("rope_factors_long.weight")) {
    rope.update({{"rope_type", "longrope"},
                 {"long_factor", r.values("rope_factors_long.weight")},
                 {"short_factor", r.values("rope_factors_short.weight")}});
    keys.copy<double>("rope.scaling.attn_factor", rope, "attention_factor");
  } else if (r.file.has("rope_freqs.weight")) {
    rope.update({{"rope_type", "divided"}, {"divisors", r.values("rope_freqs.weight")}});
  } else if (kind != "none") {
    rope["rope_type"] = kind;
    keys.copy<double>("rope.scaling.factor", rope, "factor");
    keys.copy<double>("rope.scaling.yarn_attn_factor", rope, "attention_factor");
    keys.copy<double>("rope.scaling.yarn_beta_fast", rope, "beta_fast");
    keys.copy<double>("rope.scaling.yarn_beta_slow", rope, "beta_slow");
    keys.copy<bool>("rope.scaling.yarn_truncate", rope, "truncate");
  }
  return rope;
}

void read_shared_settings(Reading& r) {
  const Keys& keys = r.keys;
  const std::int64_t hidden = keys.size("embedding_length");
  const std::int64_t heads = keys.size("attention.head_count");
  const std::string output = "blk.0.attn_output.weight";
  const std::int64_t all_heads = r.file.has(output) ? r.file.tensor(output).columns() : hidden;
  const std::int64_t head_size = keys.size_or("attention.key_length", std::max<std::int64_t>(1, all_heads / heads));
  constexpr std::int64_t kMostLayers = 4096;
  const std::int64_t layers = keys.size("block_count") - keys.get<std::int64_t>("nextn_predict_layers", 0);
  if (layers < 1 || layers > kMostLayers) keys.refuse("block_count", "must leave 1 to 4096 layers");
  r.config = {{"num_hidden_layers", layers},
              {"hidden_size", hidden},
              {"num_attention_heads", heads},
              {"num_key_value_heads", keys.size_or("attention.head_count_kv", heads)},
              {"head_dim", head_size},
              {"intermediate_size", keys.size_or("feed_forward_length", 1)},
              {"vocab_size", r.file.tensor("token_embd.weight").shape.front()},
              {"max_position_embeddings", keys.get<std::int64_t>("context_length")},
              {"rms_norm_eps", keys.get<double>("attention.layer_norm_rms_epsilon")},
              {"tie_word_embeddings", !r.file.has("output.weight")},
              {"attention_bias", r.any_layer_has("attn_q.bias") || r.any_layer_has("attn_qkv.bias")},
              {"mlp_bias", r.any_layer_has("ffn_up.bias")},
              {"rope_parameters", read_rope(r)}};
  if (const std::int64_t rotated = keys.size_or("rope.dimension_count", head_size); rotated != head_size) {
    // The half channel keeps the product from rounding down.
    r.rope()["partial_rotary_factor"] = (static_cast<double>(rotated) + 0.5) / static_cast<double>(head_size);
  }
  const auto window = keys.get<std::int64_t>("attention.sliding_window", 0);
  r.config["sliding_window"] = window == 0 ? Json() : Json(window);
  keys.copy<double>("final_logit_softcapping", r.config, "final_logit_softcapping");
  if (keys.get<std::int64_t>("expert_count", 0) == 0) return;
  r.config["num_local_experts"] = keys.size("expert_count");
  r.config["num_experts_per_tok"] = keys.size("expert_used_count");
  r.config["moe_intermediate_size"] = keys.size_or("expert_feed_forward_length", r.size("intermediate_size"));
}

void llama(Reading& r) {
  if (!r.config.at("sliding_window").is_null()) r.config["model_type"] = "mistral";
}

// The file has only the second of YaRN's two strengths. Mistral's are equal.
void mistral3(Reading& r) {
  r.keys.copy<double>("rope.scaling.yarn_log_multiplier", r.rope(), "mscale_all_dim");
  r.keys.copy<double>("attention.temperature_scale", r.rope(), "llama_4_scaling_beta");
  if (r.rope().contains("mscale_all_dim")) r.rope()["mscale"] = 1;
}

void phi3(Reading& r) {
  r.config["original_max_position_embeddings"] =
      r.rope().value("original_max_position_embeddings", r.size("max_position_embeddings"));
}

void granite(Reading& r) {
  r.keys.copy<double>("attention.scale", r.config, "attention_multiplier");
  r.keys.copy<double>("embedding_scale", r.config, "embedding_multiplier");
  r.keys.copy<double>("residual_scale", r.config, "residual_multiplier");
  r.keys.copy<double>("logit_scale", r.config, "logits_scaling");
}

std::vector<std::int64_t> dense_layers(const Reading& r) {
  std::vector<std::int64_t> layers;
  for (std::int64_t layer = 0; layer < r.size("num_hidden_layers"); ++layer) {
    if (r.layer_has(layer, "ffn_down.weight")) layers.push_back(layer);
  }
  return layers;
}

void qwen3_moe(Reading& r) { r.config.update({{"norm_topk_prob", true}, {"mlp_only_layers", dense_layers(r)}}); }

void glm4_moe(Reading& r) {
  r.config.update({{"first_k_dense_replace", dense_layers(r).size()},
                   {"use_qk_norm", r.any_layer_has("attn_q_norm.weight")},
                   {"norm_topk_prob", r.keys.get("expert_weights_norm", false)}});
  r.keys.copy<std::int64_t>("expert_shared_count", r.config, "n_shared_experts");
  r.keys.copy<std::int64_t>("expert_group_count", r.config, "n_group");
  r.keys.copy<double>("expert_weights_scale", r.config, "routed_scaling_factor");
}

// Older files leave out that YaRN's bounds are not whole.
void gpt_oss(Reading& r) { r.rope().emplace("truncate", false); }

void qwen3_5(Reading& r) {
  const std::int64_t value_heads = r.keys.size("ssm.time_step_rank");
  r.config.update({{"linear_conv_kernel_dim", r.keys.size("ssm.conv_kernel")},
                   {"linear_key_head_dim", r.keys.size("ssm.state_size")},
                   {"linear_num_key_heads", r.keys.size("ssm.group_count")},
                   {"linear_num_value_heads", value_heads},
                   {"linear_value_head_dim", r.keys.size("ssm.inner_size") / value_heads}});
  r.keys.copy<std::int64_t>("expert_shared_feed_forward_length", r.config, "shared_expert_intermediate_size");
  for (std::int64_t layer = 0; layer < r.size("num_hidden_layers"); ++layer)
    r.config["layer_types"].push_back(r.layer_has(layer, "ssm_a") ? "linear_attention" : "full_attention");
  r.rope()["mrope_section"] = mrope_section(r.keys);
  r.rope().emplace("partial_rotary_factor", 1);
}

void split_rope_by_layer_type(Reading& r) {
  r.rope() = {{"full_attention", r.rope()},
              {"sliding_attention", {{"rope_theta", r.keys.get("rope.freq_base_swa", 10000.0)}}}};
}

// The file does not say how scores are scaled. Only the 27B, with its 62 layers, does not go by the head's size.
void gemma3(Reading& r) {
  split_rope_by_layer_type(r);
  const bool is_27b = r.size("num_hidden_layers") == 62;
  r.config["query_pre_attn_scalar"] =
      is_27b ? r.size("hidden_size") / r.size("num_attention_heads") : r.size("head_dim");
  if (r.config.at("sliding_window").is_null()) r.config["sliding_window_pattern"] = 1;
}

void gemma4(Reading& r) {
  split_rope_by_layer_type(r);
  const std::int64_t layers = r.size("num_hidden_layers");
  const std::string pattern = "attention.sliding_window_pattern";
  const auto slides = r.keys.get<std::vector<bool>>(pattern);
  if (std::ssize(slides) < layers) r.keys.refuse(pattern, "must have an item for each layer");
  bool shares_values = false;
  for (std::int64_t layer = 0; layer < layers; ++layer) {
    r.config["layer_types"].push_back(slides[layer] ? "sliding_attention" : "full_attention");
    r.config["per_layer_config"][std::to_string(layer)] = {
        {"head_dim", r.keys.size(slides[layer] ? "attention.key_length_swa" : "attention.key_length")},
        {"num_key_value_heads", r.keys.size("attention.head_count_kv", layer)}};
    shares_values |= r.layer_has(layer, "attn_k.weight") && !r.layer_has(layer, "attn_v.weight");
  }
  const bool has_experts = r.config.contains("num_local_experts");
  r.config.update(
      {{"attention_k_eq_v", shares_values},
       {"num_kv_shared_layers", r.keys.get<std::int64_t>("attention.shared_kv_layers", 0)},
       {"hidden_size_per_layer_input", r.keys.get<std::int64_t>("embedding_length_per_layer_input", 0)},
       {"vocab_size_per_layer_input", r.size("vocab_size")},
       {"use_double_wide_mlp", r.keys.size("feed_forward_length", layers - 1) > r.size("intermediate_size")},
       {"enable_moe_block", has_experts}});
  Keys(r.file, "tokenizer.ggml.").copy<std::int64_t>("padding_token_id", r.config, "pad_token_id");
  if (has_experts)
    r.config.update({{"num_experts", r.size("num_local_experts")}, {"top_k_experts", r.size("num_experts_per_tok")}});
}

struct Architecture {
  const char* name;
  const char* model_type;
  void (*finish)(Reading&) = nullptr;
};

// With no tower, M-RoPE's axes are equal, so Qwen-VL's decoder is the plain one.
constexpr std::array kArchitectures{
    Architecture{"chatglm", "glm"},
    Architecture{"gemma3", "gemma3_text", gemma3},
    Architecture{"gemma4", "gemma4", gemma4},
    Architecture{"glm4", "glm4"},
    Architecture{"glm4moe", "glm4_moe", glm4_moe},
    Architecture{"gpt-oss", "gpt_oss", gpt_oss},
    Architecture{"granite", "granite", granite},
    Architecture{"granitemoe", "granitemoe", granite},
    Architecture{"llama", "llama", llama},
    Architecture{"mistral3", "ministral3", mistral3},
    Architecture{"phi3", "phi3", phi3},
    Architecture{"qwen2", "qwen2"},
    Architecture{"qwen2vl", "qwen2"},
    Architecture{"qwen3", "qwen3"},
    Architecture{"qwen35", "qwen3_5", qwen3_5},
    Architecture{"qwen35moe", "qwen3_5_moe", qwen3_5},
    Architecture{"qwen3moe", "qwen3_moe", qwen3_moe},
    Architecture{"qwen3vl", "qwen3"},
    Architecture{"qwen3vlmoe", "qwen3_moe", qwen3_moe},
};

}  // namespace

std::vector<std::int64_t> mrope_section(const Keys& keys) {
  auto section = keys.get<std::vector<std::int64_t>>("rope.dimension_sections");
  if (section.size() == 4 && section.back() == 0) section.pop_back();
  return section;
}

Json decoder_config(const Container& file) {
  const std::string name = architecture_of(file);
  if (name == "clip") file.refuse("is a vision tower: name the model's own file, and this one is found beside it");
  std::string known;
  for (const Architecture& architecture : kArchitectures) {
    known += (known.empty() ? "" : ", ") + std::string(architecture.name);
    if (name != architecture.name) continue;
    Reading reading{file, {file, name + "."}};
    refuse_the_uncomputed(reading);
    read_shared_settings(reading);
    reading.config["model_type"] = architecture.model_type;
    if (architecture.finish != nullptr) architecture.finish(reading);
    return reading.config;
  }
  file.metadata().refuse("general.architecture", "is not supported. The architectures are " + known);
}

}  // namespace windlass::gguf
