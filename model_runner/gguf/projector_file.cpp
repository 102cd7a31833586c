#include "model_runner/gguf/projector_file.h"

#include <algorithm>

#include "model_runner/gguf/translation.h"

namespace windlass::gguf {
namespace {

namespace fs = std::filesystem;

// Nearest to how the towers were trained, and then smallest.
constexpr std::array<std::string_view, 4> kTypesByPreference{"bf16", "f16", "f32", "q80"};

// Its name in lower case, with no punctuation.
std::string letters_of(const fs::path& file) {
  std::string letters;
  for (const unsigned char letter : file.stem().string()) {
    if (std::isalnum(letter) != 0) letters += static_cast<char>(std::tolower(letter));
  }
  return letters;
}

std::ptrdiff_t rank_of(const fs::path& file) {
  const auto is_named = [name = letters_of(file)](std::string_view type) {
    return name.find(type) != std::string::npos;
  };
  return std::ranges::find_if(kTypesByPreference, is_named) - kTypesByPreference.begin();
}

// What is left of a name such as mmproj-model-f16 is empty.
std::string model_named_by(const fs::path& projector) {
  std::string name = letters_of(projector);
  for (const std::string_view word : {"mmproj", "model", "bf16", "fp16", "f16", "fp32", "f32", "q80"}) {
    if (const std::size_t at = name.rfind(word); at != std::string::npos) name.erase(at, word.size());
  }
  return name;
}

}  // namespace

bool is_projector_name(const fs::path& file) {
  return file.extension() == ".gguf" && letters_of(file).find("mmproj") != std::string::npos;
}

std::vector<fs::path> likely_projectors(const fs::path& model, std::vector<fs::path> files) {
  std::erase_if(files, [name = letters_of(model)](const fs::path& file) {
    return !is_projector_name(file) || name.find(model_named_by(file)) == std::string::npos;
  });
  std::ranges::sort(files, {}, [](const fs::path& file) { return std::pair(rank_of(file), file); });
  return files;
}

std::optional<Container> find_projector(const Container& decoder, const Tokens& tokens) {
  const fs::path model = fs::absolute(decoder.name());
  std::vector<fs::path> folders{model.parent_path()};
  // A repository keeps each large recipe in a folder of that name.
  if (model.stem().string().find(folders[0].filename().string() + "-0") != std::string::npos)
    folders.push_back(folders[0].parent_path());
  std::vector<fs::path> files;
  for (const fs::path& folder : folders) {
    std::error_code unlistable;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, unlistable)) files.push_back(entry.path());
  }
  for (const fs::path& file : likely_projectors(model, files)) {
    if (Container projector(file); tower_fits(projector, decoder, tokens)) return projector;
  }
  return {};
}

}  // namespace windlass::gguf
