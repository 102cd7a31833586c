// The files that sentence-transformers saves beside a checkpoint.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "model_runner/checkpoint/config.h"
#include "model_runner/pooling/pooling.h"

namespace windlass {

// An entry of modules.json.
struct Stage {
  std::string kind;    // its class, such as Pooling
  std::string folder;  // within the model's; empty for the model's own
  Config entry;
};

// None if there is no modules.json.
std::vector<Stage> read_stages(const std::filesystem::path& folder);

// Sets the modes, `normalises` and `pools_prompt`, and adds Dense stages to the head. Refuses any other stage.
void apply_embedding_stages(const std::filesystem::path& folder, const std::vector<Stage>& stages, bool dummy_weights,
                            Pooling& pooling);
// Sets how text is prepared: its length, its case and the prompts.
void apply_text_settings(const std::filesystem::path& folder, Pooling& pooling);

// Takes sentence-transformers' names and vLLM's.
std::vector<PoolingMode> read_modes(const Config& config, const std::string& key);

}  // namespace windlass
