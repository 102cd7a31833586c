#include "server/hub/gguf_choice.h"

#include <algorithm>

#include "model_runner/gguf/projector_file.h"
#include "server/support/text.h"

namespace windlass {
namespace {

namespace fs = std::filesystem;

constexpr const char* kUsualRecipe = "Q4_K_M";

// One for each model: the first of its parts. Towers, drafting heads and calibration data are not models.
std::vector<std::string> models_among(const std::set<std::string>& files) {
  std::vector<std::string> models;
  for (const std::string& file : files) {
    const std::string name = to_lower(fs::path(file).filename().string());
    const bool is_accessory = gguf::is_projector_name(file) || name.starts_with("mtp-") || name.starts_with("imatrix");
    if (file.ends_with(".gguf") && !is_accessory && gguf::split_parts(file).front() == file) models.push_back(file);
  }
  return models;
}

// With no folder, count of parts or extension.
std::string bare_name(const std::string& file) {
  std::string name = fs::path(file).stem();
  if (const std::size_t count = name.rfind("-00001-of-"); count != std::string::npos) name.resize(count);
  return name;
}

bool has_tag(const std::string& file, const std::string& tag) {
  const std::string name = to_lower(bare_name(file));
  const std::string wanted = to_lower(tag);
  return file == tag || name == wanted || name.ends_with("-" + wanted) || name.ends_with("." + wanted);
}

}  // namespace

std::optional<GgufChoice> choose_gguf(const std::set<std::string>& files, const std::string& tag) {
  std::vector<std::string> models = models_among(files);
  const std::string recipe = tag.empty() ? kUsualRecipe : tag;
  std::erase_if(models, [&](const std::string& file) { return !has_tag(file, recipe); });
  if (models.empty()) return {};
  // Q4_K_M means that, and not UD-Q4_K_M. A model may be there both whole and in parts.
  std::ranges::sort(models, {}, [](const std::string& file) { return std::pair(bare_name(file).size(), file.size()); });
  const std::string best = bare_name(models.front());
  const std::string model = best.substr(0, best.size() - std::min(best.size(), recipe.size()));
  const auto is_variant = [&](const std::string& file) { return bare_name(file).starts_with(model); };
  if (!std::ranges::all_of(models, is_variant)) return {};
  const std::vector<fs::path> projectors = gguf::likely_projectors(models.front(), {files.begin(), files.end()});
  return GgufChoice{gguf::split_parts(models.front()),
                    projectors.empty() ? std::nullopt : std::optional<std::string>(projectors.front())};
}

GgufChoice require_gguf(const std::set<std::string>& files, const std::string& tag, const std::string& place) {
  if (const std::optional<GgufChoice> choice = choose_gguf(files, tag)) return *choice;
  std::vector<std::string> names = models_among(files);
  std::ranges::transform(names, names.begin(), bare_name);
  if (names.empty()) throw std::runtime_error(place + " has no GGUF model");
  throw std::runtime_error(place + " has no single GGUF model for " + (tag.empty() ? kUsualRecipe : tag) +
                           ". After a colon, name one of these, or its ending: " + join(names, ", "));
}

bool has_gguf(const std::set<std::string>& files) { return !models_among(files).empty(); }

std::set<std::string> list_gguf(const fs::path& folder) {
  std::set<std::string> files;
  std::error_code unreadable;
  for (fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied, unreadable), end;
       entry != end; entry.increment(unreadable)) {
    if (entry.depth() > 0) entry.disable_recursion_pending();
    if (entry->path().extension() == ".gguf" && entry->exists()) files.insert(entry->path().lexically_relative(folder));
  }
  return files;
}

}  // namespace windlass
