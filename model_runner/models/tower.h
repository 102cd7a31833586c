// What all vision towers share: pixels in, attention within segments, cells out.
#pragma once

#include "model_runner/models/families.h"
#include "model_runner/vision/patches.h"
#include "model_runner/vision/resize.h"

namespace windlass {

inline constexpr float kTowerEpsilon = 1e-6F;

// Each channel becomes value * scale + shift.
struct PixelScale {
  std::array<float, 3> scale{};
  std::array<float, 3> shift{};

  bool operator==(const PixelScale&) const = default;
};

// The defaults are for settings that the image processor's file omits.
PixelScale read_pixel_scale(const Config& processor, const std::vector<double>& mean,
                            const std::vector<double>& deviation);
// For a tower that is given values from 0 to 1, and itself stretches them from -1 to 1.
PixelScale read_unnormalised_pixel_scale(const Config& processor);
Filter read_filter(const Config& processor, Filter fallback);
// A token id that the vocabulary has.
TokenId read_token(const Config& config, const std::string& key, TokenId fallback, const Decoder& decoder);
// Refuses every key of --mm-processor-kwargs but these.
void limit_kwargs(const Config& kwargs, const std::vector<std::string>& known);

// The rows of a tower's values.
inline Dim patch_count(const PatchLayout& layout) { return {Symbol::cells, layout.patches_per_cell()}; }

// Normalised pixels, [patches, values a patch].
Value patch_pixels(const PatchLayout& layout, const PixelScale& scale);
// A convolution whose stride is its kernel, which is one product a patch. Gives [patches, width].
Value embed_patches(const Module& w, std::int64_t width, Bias bias, const PatchLayout& layout, const PixelScale& scale);
// One of the four rows of `table` around each patch. On a grid the table's size, corner 0 is the patch's own row.
Value table_corner(const Weight& table, const PatchLayout& layout, int corner);

// The first half of the pairs turn with a patch's row, and the second with its column.
Angles patch_angles(const PatchLayout& layout, double theta, int head_size);

Value whole_frames();
Value windows();
// Each of [patches, heads, head size] attends within its segment. Gives [patches, heads * head size].
Value attend_within(const Value& segments, const Heads& heads, DType precision);

// second(activation(first(x))), with biases.
Value plain_mlp(const Value& x, const Module& first, const Module& second, std::int64_t inner, std::int64_t outer,
                Activation activation);

// [patches, width] -> [cells, patches a cell * width]
Value join_cells(const Value& x);
// [patches, width] -> [cells, width]
Value average_cells(const Value& x);

}  // namespace windlass
