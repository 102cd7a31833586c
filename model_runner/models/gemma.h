// What Gemma 3 and Gemma 4 share.
#pragma once

#include "model_runner/models/families.h"
#include "model_runner/vision/view_processor.h"

namespace windlass {

struct GemmaNorm {
  Weight (Module::*gain)(std::int64_t length) const;  // the weight, or 1 + weight
  float epsilon = 0;

  Value operator()(const Value& x, const Module& w) const { return rms_norm(x, (w.*gain)(x.type().width()), epsilon); }
  // Of a layer's module `name`.
  TokenFunction named(const char* name) const;
};

// For a caller to finish with its `layers`, `vocabulary`, `rope` and `layer_types`.
DecoderDefaults gemma_defaults();

// Embeddings are multiplied by the root of their width, and each sublayer is normed on both sides.
Decoder gemma_decoder(const DecoderConfig& config, const GemmaNorm& norm, Attention::Equations attention);

// Logits become c * tanh(logits / c), if `final_logit_softcapping` gives a c.
void cap_logits(Decoder& decoder, const Config& text, const GemmaNorm& norm);

TokenId read_gemma4_image_token(const Config& config, const Decoder& decoder);
Tower gemma4_tower(const Settings& settings, const Decoder& decoder);

// A tower behind a ViewProcessor. `embeddings` gives [cells, the decoder's width].
Tower view_tower(const ViewOptions& view, std::function<Value(const Module& root)> embeddings);

// An RMS norm with no gain.
Value plain_rms_norm(const Value& x, float epsilon);

}  // namespace windlass
