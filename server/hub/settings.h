// Where huggingface_hub would find the hub, the cache and the token.
#pragma once

#include <filesystem>
#include <string>

#include "server/hub/hub.h"

namespace windlass {

// Empty if the variable is unset.
std::string environment(const char* name);

struct HubSettings {
  std::string endpoint;  // ends in a slash
  std::filesystem::path cache;
  std::string token;
  bool offline = false;
  bool makes_links = true;
};

// From the query, and else from huggingface_hub's variables.
HubSettings read_hub_settings(const HubQuery& query);

}  // namespace windlass
