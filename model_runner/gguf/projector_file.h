// Which mmproj file goes with a model.
#pragma once

#include <optional>

#include "model_runner/gguf/tokens.h"

namespace windlass::gguf {

bool is_projector_name(const std::filesystem::path& file);
// Those of `files` that are named as towers and not for another model, the best type first.
std::vector<std::filesystem::path> likely_projectors(const std::filesystem::path& model,
                                                     std::vector<std::filesystem::path> files);
// The first of those beside the model that fits it.
std::optional<Container> find_projector(const Container& decoder, const Tokens& tokens);

}  // namespace windlass::gguf
