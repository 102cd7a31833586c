// The text graph's inputs for one plan, in buffers that every step reuses.
#pragma once

#include <array>
#include <vector>

#include "graph/backend.h"
#include "model_runner/plan.h"

namespace windlass {

template <class T>
Bytes bytes_of(const std::vector<T>& values) {
  return std::as_bytes(std::span(values));
}

class StepInputs {
 public:
  StepInputs(int position_axes, int page_size) : page_size_(page_size), positions_(position_axes) {}

  // The result is `bounds` with this plan's sizes, and is valid until the next call.
  Run build(const Plan& plan, const Extents& bounds);

 private:
  void append(const Chunk& chunk);

  int page_size_;
  std::vector<TokenId> tokens_;
  PositionIds positions_;
  std::vector<std::int32_t> cache_slots_;
  std::vector<SequenceRow> sequences_;
  std::vector<PageId> pages_;
  std::vector<std::int32_t> logit_rows_;
  std::vector<std::int32_t> embedding_rows_;
  std::array<NamedBytes, 7> named_;
};

}  // namespace windlass
