// An input as a file, alone in a folder that goes with it.
#pragma once

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "tests/fuzz/targets/targets.h"

namespace windlass::fuzz {

class InputFile {
 public:
  InputFile(const std::string& name, std::string_view bytes)
      : path_(std::filesystem::temp_directory_path() / ("windlass-fuzz-" + std::to_string(getpid())) / name) {
    std::filesystem::create_directory(folder());
    std::ofstream(path_, std::ios::binary) << bytes;
  }
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile() { std::filesystem::remove_all(folder()); }

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path folder() const { return path_.parent_path(); }

  // A refusal is fine, if it is an `Error` that names the file.
  template <class Error = std::runtime_error, class Read>
  bool is_accepted_by(const Read& read) const {
    try {
      read();
      return true;
    } catch (const Error& error) {
      require(std::string(error.what()).find(path_.string()) != std::string::npos,
              std::string("a refusal names the file: ") + error.what());
      return false;
    }
  }

 private:
  std::filesystem::path path_;
};

}  // namespace windlass::fuzz
