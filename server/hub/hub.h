// Models from the Hugging Face hub, kept in the cache that huggingface_hub uses.
#pragma once

#include <filesystem>
#include <string>

namespace windlass {

struct HubQuery {
  std::string revision = "main";
  bool weights = true;
};

// `name` itself if it is a folder. Otherwise its snapshot in the cache, downloading what is missing; a complete one
// is used with no network. Honours HF_HOME, HF_HUB_CACHE, HF_TOKEN, HF_ENDPOINT and HF_HUB_OFFLINE.
std::filesystem::path find_model(const std::string& name, const HubQuery& query);

}  // namespace windlass
