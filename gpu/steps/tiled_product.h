// The host's side of kernels/product_tiles.cl: a Linear's product and epilogue in one launch, for many rows.
#pragma once

#include "gpu/steps/product_variants.h"

namespace windlass::gpu {

// Two bits for each section's type. Absent sections repeat the last.
int section_types(const args::Epilogue& epilogue);
// Whether the kernel can be built for this epilogue, with sections of those types; and that build.
bool can_specialise(const args::Epilogue& epilogue, int out_types);
KernelSpec tiles_spec(const args::Epilogue& epilogue, DType type, int width);
// The fastest width of a tile where there are too many for the last wave to matter.
int width_for_many_tiles(const ProductShape& shape);

class TiledProduct {
 public:
  TiledProduct(Planner& planner, const ProductShape& shape, const args::Epilogue& epilogue, std::int64_t most_rows);

  // Whether it can run this epilogue, and should be faster than a SplitProduct.
  bool suits(const args::Epilogue& epilogue, std::int64_t rows) const;
  void record(Recorder& recorder, Region weights, Region operand, const EpiloguePhase& epilogue,
              std::int64_t rows) const;

 private:
  std::int64_t tiles(int width, std::int64_t rows) const;
  double microseconds(int width, std::int64_t rows) const;
  double split_microseconds(std::int64_t rows) const;
  int best_built_width(std::int64_t rows) const;

  ProductShape shape_;
  int units_;
  int out_types_;
  bool cuts_sums_ = false;          // where a SplitProduct with fixed shares does
  Kernel* expand_ = nullptr;        // coded weights are first written out in scratch, as floats
  std::map<int, Kernel*> kernels_;  // by the width of a tile
};

}  // namespace windlass::gpu
