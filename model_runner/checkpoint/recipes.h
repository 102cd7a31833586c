// Gives dummy weights the codings that a quantised checkpoint would have, for benchmarks.
#pragma once

#include "model_runner/checkpoint/checkpoint.h"

namespace windlass {

// For a projection of the decoder's layers, the output head or the embedding table. Empty for floats.
using Recipe = std::function<std::optional<Coding>(const std::string& module, std::int64_t columns)>;

Recipe recipe_of(const Config& quantization);
// llama.cpp's Q4_K_M.
Recipe q4_k_m_recipe(int layers, bool tied);

std::unique_ptr<Checkpoint> follow_recipe(std::unique_ptr<Checkpoint> dummy, Recipe recipe);

}  // namespace windlass
