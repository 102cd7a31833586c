// SigLIP, a tower that sees square views of one size.
#pragma once

#include "model_runner/models/tower.h"

namespace windlass {

struct Siglip {
  int depth = 0;
  int width = 0;
  int heads = 0;
  int inner = 0;
  float epsilon = 0;
  Activation activation = Activation::gelu_tanh;

  // [patches, width], after the last norm.
  Value encode(const Module& w, const PatchLayout& layout, const PixelScale& scale) const;
};

// `width` and `heads` are for a config that omits them.
Siglip read_siglip(const Config& vision, int width, int heads);

}  // namespace windlass
