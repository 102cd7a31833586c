#include "gpu/runtime/program_cache.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>

namespace windlass::gpu {
namespace {

std::string hash_of(const std::string& text) { return std::to_string(std::hash<std::string>{}(text)); }

// An entry starts with its whole key, so that two keys of one hash cannot be confused, and with its binary's hash.
std::string header(const std::string& key, const std::string& binary) { return key + '\0' + hash_of(binary) + '\0'; }

}  // namespace

std::filesystem::path ProgramCache::usual_folder() {
  const auto folder = [](const char* variable) {
    const char* value = std::getenv(variable);
    return std::filesystem::path(value != nullptr ? value : "");
  };
  if (const auto cache = folder("XDG_CACHE_HOME"); !cache.empty()) return cache / "windlass/opencl";
  if (const auto home = folder("HOME"); !home.empty()) return home / ".cache/windlass/opencl";
  return {};
}

bool ProgramCache::is_writable() const {
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  return access(folder_.c_str(), W_OK | X_OK) == 0;
}

std::optional<std::string> ProgramCache::load(const std::string& key) const {
  if (!is_enabled()) return {};
  std::ostringstream contents;
  contents << std::ifstream(folder_ / hash_of(key), std::ios::binary).rdbuf();
  const std::string entry = std::move(contents).str();
  const std::size_t header_end = entry.find('\0', key.size() + 1);
  if (header_end == std::string::npos) return {};
  std::string binary = entry.substr(header_end + 1);
  if (!entry.starts_with(header(key, binary))) return {};
  return binary;
}

void ProgramCache::store(const std::string& key, const std::string& binary) const {
  if (!is_enabled()) return;
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  // Renamed into place, since another process may be reading.
  const auto draft = folder_ / ("draft-" + std::to_string(std::random_device{}()));
  std::ofstream(draft, std::ios::binary) << header(key, binary) << binary;
  std::filesystem::rename(draft, folder_ / hash_of(key), ignored);
  std::filesystem::remove(draft, ignored);
}

}  // namespace windlass::gpu
