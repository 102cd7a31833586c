#include <unistd.h>

#include <fstream>

#include "model_runner/checkpoint/checkpoint.h"
#include "model_runner/checkpoint/config.h"
#include "tests/fuzz/targets/targets.h"

namespace windlass::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kDataBytes = 64;

std::string file_for(std::string_view input) {
  if (!input.starts_with('{')) return std::string(input);
  const std::uint64_t length = input.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length).append(input).append(kDataBytes, 'x');
}

std::unique_ptr<Checkpoint> open(const std::string& file) {
  const fs::path folder = fs::temp_directory_path() / ("windlass-fuzz-" + std::to_string(getpid()));
  fs::create_directory(folder);
  std::ofstream(folder / "model.safetensors", std::ios::binary) << file;
  std::unique_ptr<Checkpoint> checkpoint;
  try {
    checkpoint = open_safetensors(folder);
  } catch (const CheckpointError& error) {
    require(std::string(error.what()).starts_with(folder.string()) ||
                std::string(error.what()).starts_with("cannot read " + folder.string()),
            std::string("a refusal names the file: ") + error.what());
  }
  fs::remove_all(folder);
  return checkpoint;
}

}  // namespace

void safetensors(std::string_view input) {
  const std::unique_ptr<Checkpoint> checkpoint = open(file_for(input));
  if (!checkpoint) return;
  require(is_float(checkpoint->type()), "a checkpoint has a float type");
  std::shared_ptr<const WeightSource> source;
  try {
    source = checkpoint->tensor("w", {2, 4});
  } catch (const CheckpointError&) {
    return;
  }
  // A tensor that is given out lies within the file, so this must not throw.
  std::vector<std::byte> bytes(8 * size_of(source->stored_type()));
  source->read(0, 8, bytes.data());
}

}  // namespace windlass::fuzz
