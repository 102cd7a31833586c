// Where a checkpoint keeps its decoder, and the two matrices that have a row for each token.
#pragma once

#include "model_runner/models/decoder_config.h"
#include "model_runner/models/layers.h"

namespace windlass {

// What holds `embed_tokens`, `layers` and `norm`.
Module decoder_module(const Module& root);

// Each [vocabulary, hidden]. A tied pair may be stored under either name.
Weight embedding_table(const Module& root, const DecoderConfig& config);
Weight output_head(const Module& root, const DecoderConfig& config);

// Whether both are stored, and differ. transformers then keeps them apart, whatever the config says. It reads them as
// far as their first difference.
bool has_its_own_head(const Module& root, const DecoderConfig& config);

}  // namespace windlass
