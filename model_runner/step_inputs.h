// A text or draft graph's inputs for one plan, in buffers that every step reuses.
#pragma once

#include <vector>

#include "graph/backend.h"
#include "model_runner/model.h"
#include "model_runner/page_tables.h"
#include "model_runner/plan.h"

namespace windlass {

template <class T>
Bytes bytes_of(const std::vector<T>& values) {
  return std::as_bytes(std::span(values));
}

class StepInputs {
 public:
  StepInputs(const ModelInfo& model, int page_size);
  // For a graph that reads only some groups. Each chunk's `cache` then begins with the first of them.
  StepInputs(int position_axes, std::span<const CacheGroup> groups, int page_size)
      : positions_(position_axes), tables_(groups, page_size) {}

  // The result is `bounds` with this plan's sizes, and is valid until the next call.
  Run build(const Plan& plan, const Extents& bounds);

 private:
  void append(const Chunk& chunk);

  std::vector<TokenId> tokens_;
  PositionIds positions_;
  std::vector<std::int32_t> long_rope_;
  std::vector<std::int32_t> key_ends_;
  PageTables tables_;
  std::vector<std::int32_t> logit_rows_;
  std::vector<std::int32_t> embedding_rows_;
  std::vector<NamedBytes> named_;
};

}  // namespace windlass
