// An mmproj file's tensors under transformers' names, with their values as transformers has them.
#include <algorithm>

#include "model_runner/gguf/translation.h"

namespace windlass::gguf {
namespace {

struct TowerNames {
  Renaming outside;  // a key with its part gives the whole name
  std::string blocks;
  Renaming inside;
};

TowerNames siglip_names(const std::string& root) {
  return {{{"v.patch_embd", root + "embeddings.patch_embedding"},
           {"v.position_embd", root + "embeddings.position_embedding"},
           {"v.post_ln", root + "post_layernorm"},
           {"mm.model.fc", "model.connector.modality_projection.proj"},
           {"mm.soft_emb_norm", "multi_modal_projector.mm_soft_emb_norm"},
           {"mm.input_projection.weight", "multi_modal_projector.mm_input_projection_weight"}},
          root + "encoder.layers.",
          {{"ln1", "layer_norm1"},
           {"ln2", "layer_norm2"},
           {"attn_q", "self_attn.q_proj"},
           {"attn_k", "self_attn.k_proj"},
           {"attn_v", "self_attn.v_proj"},
           {"attn_out", "self_attn.out_proj"},
           {"ffn_up", "mlp.fc1"},
           {"ffn_down", "mlp.fc2"}}};
}

TowerNames gemma4_names() {
  const std::string root = "model.vision_tower.";
  TowerNames names{{{"v.patch_embd", root + "patch_embedder.input_proj"},
                    {"v.position_embd.weight", root + "patch_embedder.position_embedding_table"},
                    {"v.std_bias", root + "std_bias"},
                    {"v.std_scale", root + "std_scale"},
                    {"mm.input_projection", "model.embed_vision.embedding_projection"}},
                   root + "encoder.layers.",
                   {{"ln1", "input_layernorm"},
                    {"attn_post_norm", "post_attention_layernorm"},
                    {"ln2", "pre_feedforward_layernorm"},
                    {"ffn_post_norm", "post_feedforward_layernorm"},
                    {"attn_q_norm", "self_attn.q_norm"},
                    {"attn_k_norm", "self_attn.k_norm"}}};
  const Renaming projections{{"attn_q", "self_attn.q_proj"}, {"attn_k", "self_attn.k_proj"},
                             {"attn_v", "self_attn.v_proj"}, {"attn_out", "self_attn.o_proj"},
                             {"ffn_gate", "mlp.gate_proj"},  {"ffn_up", "mlp.up_proj"},
                             {"ffn_down", "mlp.down_proj"}};
  for (const auto& [stored, own] : projections)
    names.inside.insert({{stored, own}, {stored + ".weight", own + ".linear.weight"}});
  return names;
}

TowerNames qwen_names(const Container& file) {
  const bool third = projector_of(file) == "qwen3vl_merger";
  const bool gated = file.has("v.blk.0.ffn_gate.weight");
  const std::string fc = third ? "mlp.linear_fc" : "mlp.fc";
  TowerNames names{{{"v.patch_embd", "visual.patch_embed.proj"},
                    {"v.position_embd", "visual.pos_embed"},
                    {"v.post_ln", third ? "visual.merger.norm" : "visual.merger.ln_q"},
                    {"mm.0", third ? "visual.merger.linear_fc1" : "visual.merger.mlp.0"},
                    {"mm.2", third ? "visual.merger.linear_fc2" : "visual.merger.mlp.2"}},
                   "visual.blocks.",
                   {{"ln1", "norm1"},
                    {"ln2", "norm2"},
                    {"attn_qkv", "attn.qkv"},
                    {"attn_q", "attn.q"},
                    {"attn_k", "attn.k"},
                    {"attn_v", "attn.v"},
                    {"attn_out", "attn.proj"},
                    {"ffn_gate", "mlp.gate_proj"},
                    {"ffn_up", gated ? "mlp.up_proj" : fc + "1"},
                    {"ffn_down", gated ? "mlp.down_proj" : fc + "2"}}};
  for (int level = 0; const int block : deepstack_blocks(file)) {
    const std::string stored = "v.deepstack." + std::to_string(block);
    const std::string own = "visual.deepstack_merger_list." + std::to_string(level++);
    names.outside.insert({{stored + ".norm", own + ".norm"},
                          {stored + ".fc1", own + ".linear_fc1"},
                          {stored + ".fc2", own + ".linear_fc2"}});
  }
  return names;
}

TowerNames names_for(const Container& file) {
  const std::string projector = projector_of(file);
  if (projector == "idefics3") return siglip_names("model.vision_model.");
  if (projector == "gemma3") return siglip_names("vision_tower.");
  return projector == "gemma4v" ? gemma4_names() : qwen_names(file);
}

// Both take a kernel [outputs, 3, side, side].
NamedTensor with_two_frames(const Tensor& first, const Tensor& second) {
  const TensorShape& shape = first.shape();
  first.require(shape.size() == 4 && shape == second.shape(), "must be a kernel, like that of the second frame");
  const std::array frames{first.values(), second.values()};
  const std::int64_t area = shape[2] * shape[3];
  std::vector<float> values;
  for (std::int64_t at = 0; at < std::ssize(frames[0]); at += area) {
    for (const std::vector<float>& frame : frames) values.insert(values.end(), &frame[at], &frame[at] + area);
  }
  return first.replaced({shape[0], shape[1], 2, shape[2], shape[3]}, std::move(values));
}

NamedTensor with_channels_last(const Tensor& kernel) {
  const TensorShape& shape = kernel.shape();
  kernel.require(shape.size() == 4 && shape[1] == 3, "must be a kernel of three channels");
  const std::vector<float> stored = kernel.values();
  const std::int64_t area = shape[2] * shape[3];
  std::vector<float> values(stored.size());
  for (std::int64_t i = 0; i < std::ssize(values); ++i)
    values[i] = stored[i / (3 * area) * 3 * area + i % 3 * area + i / 3 % area];
  return kernel.replaced({shape[0], 3 * area}, std::move(values));
}

constexpr const char* kSecondFrame = "v.patch_embd.weight.1";

NamedTensor restored(const Container& file, const std::string& name) {
  const Tensor tensor(name, file.tensor(name));
  if (name == "mm.soft_emb_norm.weight") return tensor.mapped([](float gain) { return gain - 1; });
  if (name != "v.patch_embd.weight") return tensor.named();
  if (file.has(kSecondFrame)) return with_two_frames(tensor, {kSecondFrame, file.tensor(kSecondFrame)});
  return projector_of(file) == "gemma4v" ? with_channels_last(tensor) : tensor.named();
}

}  // namespace

void add_tower_tensors(const Container& projector, NamedTensors& tensors) {
  TowerNames names = names_for(projector);
  // Early converters gave each of these two the other's name.
  if (projector.tensor("v.blk.0.ffn_up.weight").columns() != Keys(projector, "clip.vision.").size("embedding_length"))
    std::swap(names.inside.at("ffn_up"), names.inside.at("ffn_down"));
  for (const auto& [stored_name, stored] : projector.tensors()) {
    const bool is_for_audio = stored_name.starts_with("a.") || stored_name.starts_with("mm.a.");
    if (is_for_audio || stored_name == kSecondFrame) continue;
    const Name name(stored_name, "v.blk.");
    const Renaming& renaming = name.layer < 0 ? names.outside : names.inside;
    const std::string prefix = name.layer < 0 ? "" : names.blocks + std::to_string(name.layer) + ".";
    const auto whole = renaming.find(name.module + name.part);
    const auto module = renaming.find(name.module);
    if (whole == renaming.end() && module == renaming.end())
      projector.refuse("has " + stored_name + ", which is not supported");
    tensors[prefix + (whole != renaming.end() ? whole->second : module->second + name.part)] =
        restored(projector, stored_name);
  }
}

}  // namespace windlass::gguf
