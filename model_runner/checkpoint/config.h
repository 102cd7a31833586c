// A JSON object of settings. Null counts as absent, and every error names the file and the key.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace windlass {

// A checkpoint that is broken, or asks for something that Windlass does not compute.
class CheckpointError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class Config {
 public:
  Config() = default;
  static Config parse(std::string_view text, const std::string& source);
  static Config read(const std::filesystem::path& file);
  static Config read_if_present(const std::filesystem::path& file);
  // A file that is a list of objects.
  static std::vector<Config> read_list(const std::filesystem::path& file);

  bool empty() const { return keys().empty(); }
  std::vector<std::string> keys() const;
  bool has(const std::string& key) const;
  // Whether the key is given, but only as null. To some keys that means other than leaving them out.
  bool is_null(const std::string& key) const;
  // Empty if the key is absent.
  Config child(const std::string& key) const;
  // These settings, then those of `fallback` for keys that they lack.
  Config over(const Config& fallback) const;
  // A file's settings with `changes` merged in at every depth. Null removes a key.
  Config patched(const Config& changes) const;

  // T is bool, std::int64_t, double, std::string or a vector of one of them, which also takes a lone value.
  template <class T>
  T get(const std::string& key) const;
  template <class T>
  T get(const std::string& key, T fallback) const {
    return has(key) ? get<T>(key) : std::move(fallback);
  }
  // A count or a length: an integer from 1 to `kMaxSize`.
  static constexpr int kMaxSize = 1 << 30;
  int size(const std::string& key) const;
  int size(const std::string& key, int fallback) const { return has(key) ? size(key) : fallback; }
  double positive(const std::string& key) const;
  double positive(const std::string& key, double fallback) const { return has(key) ? positive(key) : fallback; }

  // What a message about these settings begins with, such as "FILE: ".
  std::string label() const;
  // Throws "FILE: KEY = VALUE `problem`".
  [[noreturn]] void refuse(const std::string& key, const std::string& problem) const;
  // Refuses any value of the key but `supported`.
  template <class T>
  void require(const std::string& key, const T& supported) const {
    if (get<T>(key, supported) != supported) refuse(key, "is not supported");
  }

 private:
  struct Layer;
  const Layer* holder(const std::string& key) const;

  std::vector<std::shared_ptr<const Layer>> layers_;
};

}  // namespace windlass
