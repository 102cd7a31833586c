#include "model_runner/checkpoint/adapter_files.h"

#include "model_runner/checkpoint/config.h"

namespace windlass {
namespace {

bool changes_the_base(const Config& config) {
  try {
    const auto method = config.get<std::string>("init_lora_weights");
    return method != "gaussian" && method != "eva" && method != "orthogonal";
  } catch (const CheckpointError&) {
    return false;  // it is true or false, or absent
  }
}

// Settings that add tensors are also caught by those tensors' names.
void require_plain_lora(const Config& config) {
  config.require<std::string>("peft_type", "LORA");
  config.require<std::string>("bias", "none");
  for (const char* key : {"use_dora", "lora_bias", "fan_in_fan_out", "use_qalora"}) config.require(key, false);
  for (const char* key : {"modules_to_save", "target_parameters"}) config.require<std::vector<std::string>>(key, {});
  for (const char* key : {"trainable_token_indices", "alora_invocation_tokens", "layer_replication", "use_bdlora"}) {
    if (config.has(key)) config.refuse(key, "is not supported");
  }
  for (const std::string& key : config.keys()) {
    if (key.ends_with("_config") && key != "eva_config" && !config.child(key).empty())
      config.refuse(key, "is not supported");
  }
  if (changes_the_base(config)) config.refuse("init_lora_weights", "is not supported: it changes the base's weights");
}

}  // namespace

bool is_adapter(const std::filesystem::path& folder) {
  return exists(folder / kAdapterConfig) && !exists(folder / "model.safetensors") &&
         !exists(folder / "model.safetensors.index.json");
}

AdapterBase read_adapter_base(const std::filesystem::path& folder) {
  const Config config = Config::read(folder / kAdapterConfig);
  require_plain_lora(config);
  return {config.get<std::string>("base_model_name_or_path"), config.get<std::string>("revision", "main")};
}

}  // namespace windlass
