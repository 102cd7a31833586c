// A GGUF decoder's tensors under transformers' names, with their values as transformers has them.
#include <cmath>
#include <numeric>

#include "model_runner/gguf/translation.h"

namespace windlass::gguf {
namespace {

const Renaming kOutsideLayers{{"token_embd", "model.embed_tokens"},
                              {"output_norm", "model.norm"},
                              {"output", "lm_head"},
                              {"per_layer_token_embd", "model.embed_tokens_per_layer"},
                              {"per_layer_model_proj", "model.per_layer_model_projection"},
                              {"per_layer_proj_norm", "model.per_layer_projection_norm"}};

// A key with its part, such as "attn_sinks.weight", gives the whole name. Each family's own come first.
Renaming layer_names(const std::string& architecture) {
  Renaming names;
  const auto add = [&](const Renaming& more) { names.insert(more.begin(), more.end()); };
  if (architecture == "gemma4") {
    add({{"ffn_gate_inp", "router.proj"},
         {"ffn_gate_inp.scale", "router.scale"},
         {"ffn_down_exps.scale", "router.per_expert_scale"},
         {"experts", "experts"},
         {"pre_ffw_norm_2", "pre_feedforward_layernorm_2"},
         {"post_ffw_norm_1", "post_feedforward_layernorm_1"},
         {"post_ffw_norm_2", "post_feedforward_layernorm_2"},
         {"layer_output_scale.weight", "layer_scalar"},
         {"inp_gate", "per_layer_input_gate"},
         {"proj", "per_layer_projection"},
         {"post_norm", "post_per_layer_input_norm"}});
  }
  if (architecture.starts_with("gemma"))
    add({{"ffn_norm", "pre_feedforward_layernorm"}, {"post_ffw_norm", "post_feedforward_layernorm"}});
  if (architecture == "glm4")
    add({{"post_attention_norm", "post_self_attn_layernorm"}, {"post_ffw_norm", "post_mlp_layernorm"}});
  if (architecture == "phi3") add({{"attn_qkv", "self_attn.qkv_proj"}});
  if (architecture == "phi3" || architecture == "glm4" || architecture == "chatglm")
    add({{"ffn_up", "mlp.gate_up_proj"}});
  if (architecture == "granitemoe")
    add({{"ffn_gate_inp", "block_sparse_moe.router"}, {"experts", "block_sparse_moe.experts"}});
  if (architecture == "gpt-oss") {
    add({{"ffn_gate_inp", "mlp.router"},
         {"attn_sinks.weight", "self_attn.sinks"},
         {"ffn_gate_exps.bias", "mlp.experts.gate_proj_bias"},
         {"ffn_up_exps.bias", "mlp.experts.up_proj_bias"},
         {"ffn_down_exps.bias", "mlp.experts.down_proj_bias"}});
  }
  const std::string shared = architecture == "glm4moe" ? "mlp.shared_experts." : "mlp.shared_expert.";
  add({{"attn_norm", "input_layernorm"},
       {"attn_q", "self_attn.q_proj"},
       {"attn_k", "self_attn.k_proj"},
       {"attn_v", "self_attn.v_proj"},
       {"attn_output", "self_attn.o_proj"},
       {"attn_q_norm", "self_attn.q_norm"},
       {"attn_k_norm", "self_attn.k_norm"},
       {"post_attention_norm", "post_attention_layernorm"},
       {"ffn_norm", "post_attention_layernorm"},
       {"ffn_gate", "mlp.gate_proj"},
       {"ffn_up", "mlp.up_proj"},
       {"ffn_down", "mlp.down_proj"},
       {"ffn_gate_inp", "mlp.gate"},
       {"exp_probs_b.bias", "mlp.gate.e_score_correction_bias"},
       {"experts", "mlp.experts"},
       {"ffn_gate_shexp", shared + "gate_proj"},
       {"ffn_up_shexp", shared + "up_proj"},
       {"ffn_down_shexp", shared + "down_proj"},
       {"ffn_gate_inp_shexp", "mlp.shared_expert_gate"}});
  return names;
}

// Within each head, the converter made adjacent rows of those that RoPE turns together.
Order unpaired_rows(std::int64_t rows, std::int64_t head_size) {
  Order order(rows);
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t within = row % head_size;
    order[row] = row - within + within % (head_size / 2) * 2 + within / (head_size / 2);
  }
  return order;
}

class Translator {
 public:
  Translator(const Container& file, const Json& config, NamedTensors& tensors)
      : file_(file),
        config_(config),
        tensors_(tensors),
        architecture_(architecture_of(file)),
        names_(layer_names(architecture_)) {}

  void add(const std::string& stored_name, const Tensor& tensor) {
    const Name name(stored_name, "blk.");
    const bool is_for_drafts = name.layer >= size("num_hidden_layers");
    if (is_for_drafts || (name.layer < 0 && name.module.starts_with("rope_"))) return;
    layer_ = "model.layers." + std::to_string(name.layer) + ".";
    const bool is_known =
        name.layer < 0 ? add_renamed(kOutsideLayers, "", name.module, name.part, tensor) : add_to_layer(name, tensor);
    tensor.require(is_known, "is not supported in a " + architecture_ + " model");
  }

 private:
  std::int64_t size(const char* key) const { return config_.value(key, std::int64_t{0}); }

  bool add_to_layer(const Name& name, const Tensor& tensor) {
    if (file_.has("blk." + std::to_string(name.layer) + ".ssm_a") && add_recurrent(name.module + name.part, tensor))
      return true;
    if (name.module == "attn_qkv" && !names_.contains(name.module)) {
      const std::int64_t keys = size("num_key_value_heads") * size("head_dim");
      const std::int64_t queries = tensor.rows() - 2 * keys;
      return add_renamed(names_, layer_, "attn_q", name.part, tensor.slice(0, queries)) &&
             add_renamed(names_, layer_, "attn_k", name.part, tensor.slice(queries, keys)) &&
             add_renamed(names_, layer_, "attn_v", name.part, tensor.slice(queries + keys, keys));
    }
    if (name.part == ".weight" && size("num_local_experts") != 0) {
      if (name.module == "ffn_gate_exps") return add_experts(tensor, {"gate_proj"});
      if (name.module == "ffn_up_exps") return add_experts(tensor, {"up_proj"});
      if (name.module == "ffn_down_exps") return add_experts(tensor, {"down_proj"});
      if (name.module == "ffn_gate_up_exps") return add_experts(tensor, {"gate_proj", "up_proj"});
    }
    return add_renamed(names_, layer_, name.module, name.part, tensor);
  }

  bool add_renamed(const Renaming& names, const std::string& prefix, const std::string& module, const std::string& part,
                   const Tensor& tensor) {
    if (const auto whole = names.find(module + part); whole != names.end()) {
      tensors_[prefix + whole->second] = tensor.named();
      return true;
    }
    const auto found = names.find(module);
    if (found == names.end() || (part != ".weight" && part != ".bias")) return false;
    tensors_[prefix + found->second + part] = restored(module, tensor);
    return true;
  }

  NamedTensor restored(const std::string& module, const Tensor& tensor) const {
    const bool norms_add_one = architecture_ == "gemma3" || architecture_.starts_with("qwen35");
    if (norms_add_one && module.ends_with("_norm")) return tensor.mapped([](float gain) { return gain - 1; });
    const bool is_paired =
        architecture_ == "llama" || architecture_ == "mistral3" || architecture_.starts_with("granite");
    if (!is_paired || (module != "attn_q" && module != "attn_k")) return tensor.named();
    const std::int64_t head_size = size("head_dim");
    tensor.require(head_size % 2 == 0 && tensor.rows() % head_size == 0, "must be whole heads of an even size");
    return tensor.with_rows(unpaired_rows(tensor.rows(), head_size)).named();
  }

  bool add_experts(const Tensor& stack, const std::vector<std::string>& matrices) {
    constexpr std::int64_t kMostExperts = 4096;
    const std::int64_t experts = size("num_local_experts");
    stack.require(stack.shape().size() == 3 && stack.shape().front() == experts && experts <= kMostExperts &&
                      stack.shape()[1] % std::ssize(matrices) == 0,
                  "disagrees with expert_count");
    const std::int64_t rows = stack.shape()[1] / std::ssize(matrices);
    for (std::int64_t expert = 0, first = 0; expert < experts; ++expert) {
      for (const std::string& matrix : matrices) {
        const std::string name = layer_ + names_.at("experts") + "." + std::to_string(expert) + "." + matrix;
        tensors_[name + ".weight"] = stack.slice(first, rows).named();
        first += rows;
      }
    }
    return true;
  }

  // The converter deals the value heads out to the key heads in turn. They are the last of `count` rows or columns.
  Order grouped_value_heads(const Tensor& tensor, std::int64_t count, std::int64_t head_size) const {
    const std::int64_t heads = size("linear_num_value_heads");
    const std::int64_t key_heads = size("linear_num_key_heads");
    const std::int64_t start = count - heads * head_size;
    tensor.require(start >= 0 && key_heads > 0 && heads % key_heads == 0, "disagrees with the counts of heads in ssm");
    const std::int64_t sharing = heads / key_heads;
    Order order(count);
    std::iota(order.begin(), order.end(), 0);
    for (std::int64_t i = 0; i < heads * head_size; ++i) {
      const std::int64_t head = i / head_size;
      order[start + i] = start + (head % sharing * key_heads + head / sharing) * head_size + i % head_size;
    }
    return order;
  }

  bool add_recurrent(const std::string& name, const Tensor& tensor) {
    const std::int64_t heads = size("linear_num_value_heads");
    const std::int64_t head_size = size("linear_value_head_dim");
    const auto by_rows = [&](std::int64_t rows_in_head) {
      return tensor.with_rows(grouped_value_heads(tensor, tensor.rows(), rows_in_head));
    };
    const auto put = [&](const char* own_name, NamedTensor named) {
      tensors_[layer_ + "linear_attn." + own_name] = std::move(named);
      return true;
    };
    const auto split = [&](const char* first, const char* second, std::int64_t second_rows) {
      const std::int64_t cut = tensor.rows() - second_rows;
      return add_recurrent(first, tensor.slice(0, cut)) && add_recurrent(second, tensor.slice(cut, second_rows));
    };
    if (name == "attn_qkv_gate.weight") return split("attn_qkv.weight", "attn_gate.weight", heads * head_size);
    if (name == "ssm_beta_alpha.weight") return split("ssm_beta.weight", "ssm_alpha.weight", heads);
    if (name == "attn_qkv.weight") return put("in_proj_qkv.weight", by_rows(head_size).named());
    if (name == "attn_gate.weight") return put("in_proj_z.weight", by_rows(head_size).named());
    if (name == "ssm_conv1d.weight") return put("conv1d.weight", by_rows(head_size).named());
    if (name == "ssm_alpha.weight") return put("in_proj_a.weight", by_rows(1).named());
    if (name == "ssm_beta.weight") return put("in_proj_b.weight", by_rows(1).named());
    if (name == "ssm_dt.bias") return put("dt_bias", by_rows(1).named());
    if (name == "ssm_a") return put("A_log", by_rows(1).mapped([](float decay) { return std::log(-decay); }));
    if (name == "ssm_norm.weight") return put("norm.weight", tensor.named());
    return name == "ssm_out.weight" &&
           put("out_proj.weight",
               tensor.with_columns(grouped_value_heads(tensor, tensor.columns(), head_size)).named());
  }

  const Container& file_;
  const Json& config_;
  NamedTensors& tensors_;
  std::string architecture_;
  Renaming names_;
  std::string layer_;  // the prefix of the tensor at hand
};

}  // namespace

void add_decoder_tensors(const Container& file, const Json& config, NamedTensors& tensors) {
  Translator translator(file, config, tensors);
  for (const auto& [name, stored] : file.tensors()) translator.add(name, {name, stored});
}

}  // namespace windlass::gguf
