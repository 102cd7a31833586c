// Built programs on disk. It is disposable: a missing, damaged or unwritable entry only costs a build.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace windlass::gpu {

class ProgramCache {
 public:
  // An empty folder keeps nothing.
  explicit ProgramCache(std::filesystem::path folder) : folder_(std::move(folder)) {}
  // Under $XDG_CACHE_HOME or ~/.cache; empty if neither is known.
  static std::filesystem::path usual_folder();

  bool is_enabled() const { return !folder_.empty(); }
  // Whether what is stored can be loaded again.
  bool is_writable() const;
  // `key` holds everything the binary depends on.
  std::optional<std::string> load(const std::string& key) const;
  void store(const std::string& key, const std::string& binary) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace windlass::gpu
