// Which of a repository's or a folder's GGUF files to serve.
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace windlass {

struct GgufChoice {
  std::vector<std::string> parts;  // in order
  std::optional<std::string> projector;
};

// `tag` is a recipe such as Q4_K_M, in either case, or a file's name; empty means Q4_K_M. Empty unless one model has
// it.
std::optional<GgufChoice> choose_gguf(const std::set<std::string>& files, const std::string& tag);
// The same, but throws with a list of what `place` has.
GgufChoice require_gguf(const std::set<std::string>& files, const std::string& tag, const std::string& place);

bool has_gguf(const std::set<std::string>& files);
// From the folder, and from those directly in it.
std::set<std::string> list_gguf(const std::filesystem::path& folder);

}  // namespace windlass
