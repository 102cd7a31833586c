// A stack of matrices, each read as its transpose.
#pragma once

#include "model_runner/checkpoint/checkpoint.h"

namespace windlass {

// `stored` is [matrices, columns, rows], and the result [matrices * rows, columns]. A row of the result is scattered
// over its whole matrix, so rows are fetched a band at a time, and kept until all of them have been read.
std::shared_ptr<const WeightSource> make_transposed_source(std::shared_ptr<const WeightSource> stored,
                                                           std::int64_t rows, std::int64_t columns, const Bands& bands);

}  // namespace windlass
