#include "model_runner/vision/tile_processor.h"

#include <algorithm>

#include "model_runner/vision/processing.h"

namespace windlass {
namespace {

constexpr const char* kBoundary = "<fake_token_around_image>";

// Keeps the shape, but for the shorter side being truncated and then rounded up to a multiple of `step`.
Size with_longer_side(Size size, int longer, int step) {
  const double ratio = static_cast<double>(size.width) / size.height;
  const bool wide = size.width >= size.height;
  const auto shorter = static_cast<int>(round_up(static_cast<int>(wide ? longer / ratio : longer * ratio), step));
  return wide ? Size{std::max(shorter, 1), longer} : Size{longer, std::max(shorter, 1)};
}

// In tiles.
Size tiles_over(Size size, int tile) {
  const Size covered = with_longer_side(size, round_up(std::max(size.height, size.width), tile), tile);
  return {static_cast<int>(ceil_div(covered.height, tile)), static_cast<int>(ceil_div(covered.width, tile))};
}

int view_count(Size tiles) { return tiles == Size{1, 1} ? 1 : tiles.height * tiles.width + 1; }

}  // namespace

MediaGrid TileProcessor::tile_grid() const {
  const int side = options_.tile / options_.layout.cell_side();
  return {1, side, side};
}

int TileProcessor::max_tokens() const {
  const Size largest = with_longer_side({1, 1}, options_.longest_side, 2);
  const int tokens = cells_per_tile() * (options_.split ? view_count(tiles_over(largest, options_.tile)) : 1);
  return options_.token_limit != 0 ? std::min(tokens, options_.token_limit) : tokens;
}

void TileProcessor::add_view(Media& media, const Image& view, const std::string& label) const {
  media.batches.push_back(cut_patches({&view, 1}, options_.layout, media.tokens()));
  media.grids.push_back(tile_grid());
  media.prompt_text += kBoundary + label + repeat(image_marker(), cells_per_tile());
}

std::shared_ptr<const Media> TileProcessor::process(const Image& image) const {
  check_frames({&image, 1});
  const int tile = options_.tile;
  const Size scaled_size = with_longer_side({image.height, image.width}, options_.longest_side, 2);
  const Size tiles = options_.split ? tiles_over(scaled_size, tile) : Size{1, 1};
  check_tokens(view_count(tiles) * cells_per_tile(), max_tokens(),
               "raise --max-model-len, or set do_image_splitting to false in --mm-processor-kwargs");

  // Each resizing rounds to 8 bits, as in training, so they cannot be merged.
  const Image scaled = resize(image, scaled_size, options_.filter);
  const Image stretched = resize(scaled, {tiles.height * tile, tiles.width * tile}, options_.filter);
  Media media{.placeholder = options_.image_token};
  if (view_count(tiles) > 1) {
    for (int row = 0; row < tiles.height; ++row) {
      for (int column = 0; column < tiles.width; ++column) {
        add_view(media, crop(stretched, row * tile, column * tile, {tile, tile}),
                 "<row_" + std::to_string(row + 1) + "_col_" + std::to_string(column + 1) + ">");
      }
      media.prompt_text += "\n";
    }
    media.prompt_text += "\n";
  }
  add_view(media, resize(stretched, {tile, tile}, options_.filter), "<global-img>");
  media.prompt_text += kBoundary;
  return seal(std::move(media), {&stretched, 1});
}

std::shared_ptr<const Media> TileProcessor::process(const Video& /*video*/) const {
  throw InvalidInput("this model takes images, but no video");
}

std::shared_ptr<const Processor> TileProcessor::narrowed(const ProcessorLimits& limits) const {
  if (limits.min_pixels || limits.max_pixels || limits.shortest_edge || limits.max_soft_tokens) {
    throw InvalidInput(
        "this model takes do_image_splitting and size's longest_edge, but no number of pixels or tokens");
  }
  if (limits.split == true && !options_.split) throw InvalidInput("the server has turned do_image_splitting off");
  if (limits.longest_edge > options_.longest_side) {
    throw InvalidInput("longest_edge may be at most the server's " + std::to_string(options_.longest_side));
  }
  TileOptions options = options_;
  options.split = limits.split.value_or(options.split);
  options.longest_side = limits.longest_edge.value_or(options.longest_side);
  return std::make_shared<TileProcessor>(options);
}

}  // namespace windlass
