// A model in which every token reads every other. It has no cache, and can only pool.
#pragma once

#include <functional>
#include <optional>
#include <utility>

#include "model_runner/models/layers.h"
#include "model_runner/pooling/pooling.h"

namespace windlass {

struct Encoder {
  // [tokens, hidden]; or, if it picks rows, those of port::kLogitRows.
  std::function<Value(const Module& root, bool picks_rows)> states;
  // A cross-encoder scores second(tanh(first(the first token's state))).
  std::function<std::pair<Module, Module>(const Module& root)> classifier;
  std::optional<TokenId> padding_token;  // see Pooling
  bool has_token_types = false;
};

}  // namespace windlass
