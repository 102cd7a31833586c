#include <unistd.h>

#include <fstream>

#include "model_runner/gguf/tensor.h"
#include "model_runner/model.h"
#include "server/chat/tokenizer.h"
#include "tests/fuzz/targets/targets.h"

namespace windlass::fuzz {
namespace {

namespace fs = std::filesystem;

// A refusal is fine, if it names the file.
template <class Read>
bool accepts(const fs::path& file, const Read& read) {
  try {
    read();
    return true;
  } catch (const std::runtime_error& error) {
    require(std::string(error.what()).find(file.string()) != std::string::npos,
            std::string("a refusal names the file: ") + error.what());
    return false;
  }
}

}  // namespace

void gguf_file(std::string_view input) {
  const fs::path file = fs::temp_directory_path() / ("windlass-fuzz-" + std::to_string(getpid()) + ".gguf");
  std::ofstream(file, std::ios::binary) << input;
  std::optional<gguf::Container> container;
  if (accepts(file, [&] { container.emplace(file); })) {
    // A tensor that is given out lies within the file, so this must not throw.
    for (const auto& [name, stored] : container->tensors()) gguf::Tensor(name, stored).values();
    accepts(file, [&] { load_model(file, {.projector = "none"}); });
    accepts(file, [&] { return Tokenizer(file); });
  }
  fs::remove(file);
}

}  // namespace windlass::fuzz
