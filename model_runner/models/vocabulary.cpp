#include "model_runner/models/vocabulary.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>
#include <thread>

namespace windlass {
namespace {

Module table_module(const Module& root) { return decoder_module(root)["embed_tokens"]; }
Module head_module(const Module& root) { return root.first_of({"language_model.lm_head", "lm_head"}); }

// Qwen3-0.6B, for one, stores 300 MB twice, so several threads compare pieces that stay in their caches.
bool differ(const Weight& a, const Weight& b) {
  constexpr std::int64_t kPieceBytes = 1 << 17;
  const DType type = a.encoding().type;
  const auto row_bytes = static_cast<std::int64_t>(a.encoding().row_bytes(a.columns()));
  const std::int64_t rows = ceil_div(kPieceBytes, row_bytes);
  std::atomic<std::int64_t> next = 0;
  std::atomic<bool> found = false;
  const auto compare = [&] {
    std::vector<std::byte> left(rows * row_bytes);
    std::vector<std::byte> right(left.size());
    for (std::int64_t first = next.fetch_add(rows); first < a.rows() && !found; first = next.fetch_add(rows)) {
      const std::int64_t count = std::min(rows, a.rows() - first);
      a.read_rows(first, count, type, left.data());
      b.read_rows(first, count, type, right.data());
      if (std::memcmp(left.data(), right.data(), count * row_bytes) != 0) found = true;
    }
  };
  std::vector<std::future<void>> threads(std::clamp(std::thread::hardware_concurrency(), 1U, 8U));
  for (auto& thread : threads) thread = std::async(std::launch::async, compare);
  for (auto& thread : threads) thread.get();
  return found;
}

}  // namespace

Module decoder_module(const Module& root) {
  if (root["embed_tokens"].exists()) return root;  // a checkpoint that was saved without a head has no prefix
  return root.first_of({"model.language_model", "model.text_model", "language_model.model", "model"});
}

Weight embedding_table(const Module& root, const DecoderConfig& config) {
  const Module table = table_module(root);
  const Module head = head_module(root);
  return (config.tied && !table.exists() && head.exists() ? head : table)
      .vocabulary_matrix({config.vocabulary, config.hidden});
}

Weight output_head(const Module& root, const DecoderConfig& config) {
  return config.tied ? embedding_table(root, config)
                     : head_module(root).vocabulary_matrix({config.vocabulary, config.hidden});
}

bool has_its_own_head(const Module& root, const DecoderConfig& config) {
  const Module table = table_module(root);
  const Module head = head_module(root);
  const TensorShape shape{config.vocabulary, config.hidden};
  return table.exists() && head.exists() && differ(table.float_matrix(shape), head.float_matrix(shape));
}

}  // namespace windlass
