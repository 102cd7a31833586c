// A PEFT adapter's folder.
#pragma once

#include <filesystem>
#include <string>

namespace windlass {

inline constexpr const char* kAdapterConfig = "adapter_config.json";
inline constexpr const char* kAdapterWeights = "adapter_model.safetensors";

// A folder that also has a model's weights is that model: merged uploads often keep their adapter's files.
bool is_adapter(const std::filesystem::path& folder);

struct AdapterBase {
  std::string name;  // a folder, or a name on the hub
  std::string revision;
};

// Throws CheckpointError, naming the setting, if the adapter is more than a sum that can be merged.
AdapterBase read_adapter_base(const std::filesystem::path& folder);

}  // namespace windlass
