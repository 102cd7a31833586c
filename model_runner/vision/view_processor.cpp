#include "model_runner/vision/view_processor.h"

#include <algorithm>
#include <cmath>

#include "model_runner/vision/processing.h"

namespace windlass {

// The steps are transformers', in its order, since a side often lands exactly on a whole number of cells.
Size fill_grid(Size size, int side, int cells) {
  const double factor = std::sqrt(1.0 * cells * side * side / (1.0 * size.height * size.width));
  const Size grid{static_cast<int>(factor * size.height / side), static_cast<int>(factor * size.width / side)};
  if (grid.height == 0) return {1, std::min(size.width / size.height, cells)};
  if (grid.width == 0) return {std::min(size.height / size.width, cells), 1};
  return grid;
}

int ViewProcessor::max_tokens() const {
  return options_.token_limit != 0 ? std::min(options_.cells, options_.token_limit) : options_.cells;
}

std::shared_ptr<const Media> ViewProcessor::process(const Image& image) const {
  check_frames({&image, 1});
  const int side = options_.layout.cell_side();
  const auto square = static_cast<int>(std::sqrt(options_.cells));
  const Size grid =
      options_.keeps_shape ? fill_grid({image.height, image.width}, side, options_.cells) : Size{square, square};
  const int cells = grid.height * grid.width;
  check_tokens(cells, max_tokens(), "raise --max-model-len");

  const Image view = resize(image, {grid.height * side, grid.width * side}, options_.filter);
  const ViewText& text = options_.text;
  Media media{.prompt_text = text.opening + repeat(text.placeholder, cells) + text.closing,
              .placeholder = options_.image_token,
              .grids = {{1, grid.height, grid.width}}};
  media.batches.push_back(cut_patches({&view, 1}, options_.layout, 0));
  return seal(std::move(media), {&view, 1});
}

std::shared_ptr<const Media> ViewProcessor::process(const Video& /*video*/) const {
  throw InvalidInput("this model takes images, but no video");
}

std::shared_ptr<const Processor> ViewProcessor::narrowed(const ProcessorLimits& limits) const {
  if (limits.min_pixels || limits.max_pixels || limits.shortest_edge || limits.longest_edge || limits.split ||
      (limits.max_soft_tokens && !options_.keeps_shape)) {
    throw InvalidInput(options_.keeps_shape ? "this model takes only max_soft_tokens"
                                            : "this model gives every image one size");
  }
  ViewOptions options = options_;
  options.cells = limits.max_soft_tokens.value_or(options_.cells);
  if (options.cells > options_.cells) {
    throw InvalidInput("max_soft_tokens may be at most the server's " + std::to_string(options_.cells));
  }
  if (limits.max_soft_tokens && std::ranges::count(kSoftTokenBudgets, options.cells) == 0) {
    throw InvalidInput(std::string("max_soft_tokens ") + kSoftTokenRule);
  }
  return std::make_shared<ViewProcessor>(std::move(options));
}

}  // namespace windlass
