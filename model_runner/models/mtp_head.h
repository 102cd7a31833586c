// A multi-token prediction head: one more layer, which guesses a token from the one before it and from the hidden
// state that that one was drawn from. It shares the model's embeddings and output head.
#pragma once

#include "model_runner/models/decoder.h"

namespace windlass {

struct MtpHead {
  // Names from the checkpoint's root. The norms and the projection are in `module`.
  std::string module;
  std::string layer_module;
  std::string projection;  // of the normalised embedding and hidden state, side by side
  TokenFunction embedding_norm;
  TokenFunction hidden_norm;
  Layer layer;  // with attention over the whole context
  TokenFunction final_norm;
  bool chains_after_norm = false;  // whether the next guess reads this one's state after the final norm, or before
  bool blanks_first_embedding = false;

  bool is_stored(const Module& root) const { return root[module][projection].exists(); }
};

LayerMemory head_memory(const MtpHead& head, const Decoder& decoder, DType type);

// In both, the head's layer is the cache's last.
Graph build_head_cache_graph(const MtpHead& head, const Decoder& decoder, const Module& root, const CachePlan& cache);
Graph build_head_graph(const MtpHead& head, const Decoder& decoder, const Module& root, const CachePlan& cache);

}  // namespace windlass
