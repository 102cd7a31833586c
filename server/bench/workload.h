// The requests of a load test, all made before the clock starts.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace windlass {

struct WorkloadOptions {
  std::string kind = "random";  // or shared-prefix, image or sharegpt
  bool chat = true;
  bool token_ids = false;  // prompts as ids, which only completions take
  int vocabulary = 10000;  // ids are below this
  int input_length = 128;
  int output_length = 64;
  int prefix_length = 512;
  int prefixes = 4;
  std::string image_size = "896x896";
  std::string dataset;
  std::string extra_body;  // a JSON merge patch
};

class Workload {
 public:
  // Reads the data set, if there is one. Throws if the options contradict each other.
  explicit Workload(WorkloadOptions options);

  // Relative to the API's root, such as /chat/completions.
  std::string path() const;
  // Different seeds share no prompt, prefix or image, unless they come from a data set.
  std::vector<std::string> bodies(const std::string& model, int count, std::uint64_t seed) const;

 private:
  struct Turn {
    std::string prompt;
    int reply_tokens = 0;
  };
  static std::vector<Turn> read_sharegpt(const std::filesystem::path& path);

  WorkloadOptions options_;
  std::vector<Turn> turns_;
};

}  // namespace windlass
