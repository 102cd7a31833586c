// How much a model weighs and how much work it does, read from its graphs with no weights loaded.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

#include "model_runner/model.h"

namespace windlass {

struct ModelSize {
  std::size_t weight_bytes = 0;  // every matrix, the tower's, the drafter's and all experts' too; tied ones count once
  std::size_t step_bytes = 0;    // the matrices that every text step reads in full, which experts are not
  std::size_t expert_bytes = 0;  // one expert of each layer that has them
  int experts = 0;               // in such a layer
  std::int64_t token_products = 0;      // multiply-adds of the Linears and the chosen experts, for each token
  std::int64_t logit_row_products = 0;  // the same for each row of logits
  std::int64_t cell_products = 0;       // the same for each embedding that the tower makes
  std::int64_t draft_products = 0;      // the same for each guess of its drafter
  // By window, 0 being none: multiply-adds for each pair of a token and a cached one that it sees.
  std::map<int, std::int64_t> attention_products;
};

ModelSize measure(const Model& model, const Backend& backend);

}  // namespace windlass
