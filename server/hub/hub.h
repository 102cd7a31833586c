// Models from the Hugging Face hub, kept in the cache that huggingface_hub uses.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace windlass {

struct HubQuery {
  std::string revision = "main";
  std::string cache;  // these two override huggingface_hub's variables, unless empty
  std::string token;
  bool weights = true;
  bool projector = true;        // of a GGUF model
  bool only_tokenizer = false;  // it need not have a config.json
  // Sees the folder with all but its weights, if those are to be downloaded. It may throw.
  std::function<void(const std::filesystem::path&)> before_weights;
};

// `name` itself if it is a folder or a GGUF file. Otherwise its snapshot in the cache, downloading what is missing; a
// complete one is used with no network. With a recipe after a colon, or only GGUF to choose from, one such file.
std::filesystem::path find_model(const std::string& name, const HubQuery& query);

}  // namespace windlass
