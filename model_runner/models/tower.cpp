#include "model_runner/models/tower.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace windlass {
namespace {

std::vector<double> per_channel(const Config& processor, const std::string& key, const std::vector<double>& fallback) {
  std::vector<double> values = processor.get(key, fallback);
  if (values.size() == 1) values.assign(3, double{values.front()});
  if (values.size() != 3) processor.refuse(key, "must have one number for each of red, green and blue");
  return values;
}

Value spread_over_patch(const std::array<float, 3>& channels, const PatchLayout& layout) {
  std::vector<float> values;
  values.reserve(layout.values_per_patch());
  const int run = layout.channels_last ? 1 : layout.values_per_patch() / 3;
  for (int index = 0; index < layout.values_per_patch(); ++index) values.push_back(channels[index / run % 3]);
  return constant(std::move(values), {layout.values_per_patch()});
}

}  // namespace

PixelScale read_pixel_scale(const Config& processor, const std::vector<double>& mean,
                            const std::vector<double>& deviation) {
  for (const char* key : {"do_resize", "do_rescale", "do_normalize"}) processor.require(key, true);
  const double factor = processor.positive("rescale_factor", 1.0 / 255);
  const std::vector<double> means = per_channel(processor, "image_mean", mean);
  const std::vector<double> deviations = per_channel(processor, "image_std", deviation);
  if (std::ranges::min(deviations) <= 0) processor.refuse("image_std", "must be positive");
  PixelScale result;
  for (std::size_t channel = 0; channel < 3; ++channel) {
    result.scale[channel] = static_cast<float>(factor / deviations[channel]);
    result.shift[channel] = static_cast<float>(-means[channel] / deviations[channel]);
  }
  return result;
}

PixelScale read_unnormalised_pixel_scale(const Config& processor) {
  for (const char* key : {"do_resize", "do_rescale"}) processor.require(key, true);
  processor.require("do_normalize", false);
  const auto scale = static_cast<float>(2 * processor.positive("rescale_factor", 1.0 / 255));
  return {{scale, scale, scale}, {-1, -1, -1}};
}

Filter read_filter(const Config& processor, Filter fallback) {
  if (!processor.has("resample")) return fallback;
  const auto code = processor.get<std::int64_t>("resample");
  if (code < 1 || code > 3) {
    processor.refuse("resample", "is not supported: it must be 1 (Lanczos), 2 (bilinear) or 3 (bicubic)");
  }
  return std::array{Filter::lanczos, Filter::bilinear, Filter::bicubic}[code - 1];
}

TokenId read_token(const Config& config, const std::string& key, TokenId fallback, const Decoder& decoder) {
  const Config places = config.over(text_settings(config));
  const auto token = places.get<std::int64_t>(key, fallback);
  if (token < 0 || token >= decoder.config.vocabulary) places.refuse(key, "is outside the vocabulary");
  return static_cast<TokenId>(token);
}

void limit_kwargs(const Config& kwargs, const std::vector<std::string>& known) {
  std::string list;
  for (const std::string& key : known) list += (list.empty() ? "" : ", ") + key;
  for (const std::string& key : kwargs.keys()) {
    if (std::ranges::count(known, key) == 0) kwargs.refuse(key, "is not supported. This model takes " + list);
  }
}

Value patch_pixels(const PatchLayout& layout, const PixelScale& scale) {
  const Value pixels = input(port::kPixels, {DType::u8, {patch_count(layout), layout.values_per_patch()}});
  return pixels * spread_over_patch(scale.scale, layout) + spread_over_patch(scale.shift, layout);
}

Value embed_patches(const Module& w, std::int64_t width, Bias bias, const PatchLayout& layout,
                    const PixelScale& scale) {
  TensorShape kernel{width, 3, layout.patch, layout.patch};
  if (layout.frames > 1) kernel.insert(kernel.begin() + 2, layout.frames);
  const Value product = linear(patch_pixels(layout, scale), w.float_matrix(kernel), w.precision());
  return bias == Bias::yes ? product + parameter(w.bias(width)) : product;
}

Value table_corner(const Weight& table, const PatchLayout& layout, int corner) {
  return embed(table, input(port::kTableRows[corner], {DType::i32, {patch_count(layout)}}));
}

Angles patch_angles(const PatchLayout& layout, double theta, int head_size) {
  const std::vector<float> frequencies = rope_frequencies(theta, head_size / 4);
  op::RopeTables tables;
  for (const int axis : {0, 1}) {
    tables.frequencies.insert(tables.frequencies.end(), frequencies.begin(), frequencies.end());
    tables.axis.insert(tables.axis.end(), frequencies.size(), axis);
  }
  return rope_tables(tables, input(port::kPatchPositions, {DType::i32, {2, patch_count(layout)}}));
}

Value whole_frames() { return input(port::kFrames, {DType::i32, {Symbol::frames, kWordsOf<SegmentRow>}}); }

Value windows() { return input(port::kWindows, {DType::i32, {Symbol::windows, kWordsOf<SegmentRow>}}); }

Value attend_within(const Value& segments, const Heads& heads, DType precision) {
  const float scale = 1 / std::sqrt(static_cast<float>(heads.q.type().width()));
  return flatten(segment_attention({scale, precision}, heads.q, heads.k, heads.v, segments), 1);
}

Value plain_mlp(const Value& x, const Module& first, const Module& second, std::int64_t inner, std::int64_t outer,
                Activation activation) {
  return linear(activate(linear(x, first, inner, Bias::yes), activation), second, outer, Bias::yes);
}

Value join_cells(const Value& x) { return reshape(x, {Symbol::cells, x.shape().front().factor * x.type().width()}); }

Value average_cells(const Value& x) {
  const auto count = static_cast<int>(x.shape().front().factor);
  const std::vector<Value> patches = split(join_cells(x), -1, count);
  return std::accumulate(patches.begin() + 1, patches.end(), patches.front()) *
         scalar(1.0F / static_cast<float>(count));
}

}  // namespace windlass
