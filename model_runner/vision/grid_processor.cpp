#include "model_runner/vision/grid_processor.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "model_runner/vision/processing.h"

namespace windlass {
namespace {

constexpr int kMaxAspectRatio = 200;
// A video may always have this many tokens, whatever one image may.
constexpr int kVideoTokens = 16384;
// Small slices of a video share a batch up to this size, which keeps a GPU busy and a CPU's stages short.
constexpr int kSharedBatchCells = 512;
// The most that a slice's time stamp and its two markers take, at a token for each byte.
constexpr int kStampTokens = 18;
constexpr int kFewestUsefulCells = 4;

// The Python reference rounds ties to even, as nearbyint does.
double nearest_multiple(double value, int step) { return std::nearbyint(value / step) * step; }

// `limits` bound the area of `frames` frames together, which count as `counted_frames` to see if they are met.
Size fit_area(Size size, int side, PixelLimits limits, double frames, double counted_frames) {
  const double height = size.height;
  const double width = size.width;
  if (std::max(height, width) / std::min(height, width) > kMaxAspectRatio) {
    throw InvalidInput("it is " + std::to_string(size.width) + "x" + std::to_string(size.height) +
                       " pixels, and this model takes no side more than " + std::to_string(kMaxAspectRatio) +
                       " times the other");
  }
  const auto each_side = [&](auto length) {
    return Size{static_cast<int>(length(height)), static_cast<int>(length(width))};
  };
  const Size nearest = each_side([&](double length) { return nearest_multiple(length, side); });
  const double area = counted_frames * nearest.height * nearest.width;
  if (area > static_cast<double>(limits.most)) {
    const double shrink = std::sqrt(frames * height * width / static_cast<double>(limits.most));
    return each_side([&](double length) { return std::max(1.0, std::floor(length / shrink / side)) * side; });
  }
  if (area < static_cast<double>(limits.least)) {
    const double grow = std::sqrt(static_cast<double>(limits.least) / (frames * height * width));
    return each_side([&](double length) { return std::ceil(length * grow / side) * side; });
  }
  return nearest;
}

Size fit_all_frames(Size size, const PatchLayout& layout, PixelLimits limits, std::size_t frame_count) {
  const int side = layout.cell_side();
  if (const int shorter = std::min(size.height, size.width); shorter < side) {
    const double grow = static_cast<double>(side) / shorter;
    size = {static_cast<int>(std::min(size.height * grow, 1e9)), static_cast<int>(std::min(size.width * grow, 1e9))};
  }
  const double frames = std::max<std::size_t>(frame_count, layout.frames);
  return fit_area(size, side, limits, frames, nearest_multiple(frames, layout.frames));
}

// The most cells that fit_area() gives one frame. Rounding up, or keeping a thin side one cell wide, can pass the
// limits.
double most_cells(PixelLimits limits, int side) {
  const double least = static_cast<double>(limits.least) / side / side;
  const double most = static_cast<double>(limits.most) / side / side;
  const double grown = (std::sqrt(least * kMaxAspectRatio) + 1) * (std::sqrt(least / kMaxAspectRatio) + 1);
  return std::max({most, std::sqrt(most * kMaxAspectRatio), grown});
}

std::string time_stamp(double seconds) {
  std::array<char, 64> text{};
  std::snprintf(text.data(), text.size(), "<%.1f seconds>", seconds);
  return text.data();
}

}  // namespace

Size fit_to_grid(Size size, int side, PixelLimits limits) { return fit_area(size, side, limits, 1, 1); }

GridProcessor::GridProcessor(const GridOptions& options) : options_(options) {
  const int side = options.layout.cell_side();
  const int shared_by = options.time == VideoTime::text ? options.layout.frames : 1;
  const PixelLimits slice_pixels{options.video_pixels.least / shared_by, options.video_pixels.most / shared_by};
  const auto cells = static_cast<int>(std::max(most_cells(options.image_pixels, side), most_cells(slice_pixels, side)));
  max_tokens_ = std::max(cells, kVideoTokens);
  if (options.token_limit != 0) max_tokens_ = std::min(max_tokens_, options.token_limit);
  max_batch_cells_ = std::min(cells, max_tokens_);
}

MediaGrid GridProcessor::grid_of(Size size, std::size_t frames) const {
  const PatchLayout& layout = options_.layout;
  return {static_cast<int>(ceil_div(frames, layout.frames)), size.height / layout.cell_side(),
          size.width / layout.cell_side()};
}

std::shared_ptr<const Media> GridProcessor::process(const Image& image) const {
  check_frames({&image, 1});
  const Size size = fit_to_grid({image.height, image.width}, options_.layout.cell_side(), options_.image_pixels);
  const MediaGrid grid = grid_of(size, 1);
  check_tokens(grid.tokens(), max_batch_cells_, "send a smaller image, or lower max_pixels in --mm-processor-kwargs");

  const std::array resized{resize(image, size, options_.filter)};
  Media media{
      .prompt_text = repeat(image_marker(), grid.tokens()), .placeholder = options_.image_token, .grids = {grid}};
  media.batches.push_back(cut_patches(resized, options_.layout, 0));
  return seal(std::move(media), resized);
}

int GridProcessor::stamp_tokens() const { return options_.time == VideoTime::text ? kStampTokens : 0; }

// Of so many slices, leaving a tenth for the reply. It may be less than one.
int GridProcessor::cells_for_each(int slices) const {
  const int cells = max_tokens_ / 10 * 9 / slices;
  return options_.token_limit == 0 ? cells : std::min(cells, options_.token_limit / 10 * 9 / slices - stamp_tokens());
}

// As the model's limits have it, unless the video would then be refused.
Size GridProcessor::frame_size(Size original, std::size_t frames) const {
  const int side = options_.layout.cell_side();
  const Size size = options_.time == VideoTime::text
                        ? fit_all_frames(original, options_.layout, options_.video_pixels, frames)
                        : fit_to_grid(original, side, options_.video_pixels);
  const MediaGrid grid = grid_of(size, frames);
  const int cells = grid.height * grid.width;
  const bool fits_context =
      options_.token_limit == 0 || cells + stamp_tokens() <= (options_.token_limit - 1) / grid.frames;
  if (cells <= max_batch_cells_ && cells <= max_tokens_ / grid.frames && fits_context) return size;
  const std::int64_t allowed = std::clamp(cells_for_each(grid.frames), 1, max_batch_cells_);
  return fit_to_grid(size, side, {1, allowed * side * side});
}

// Frames go only when shrinking is not enough, and then until the rest are worth looking at.
VideoShape GridProcessor::fit(VideoShape video) const {
  const auto slices = [&] { return static_cast<int>(ceil_div(video.frames, options_.layout.frames)); };
  const auto size = [&] { return frame_size({video.height, video.width}, video.frames); };
  const auto cells = [&] { return grid_of(size(), 1).tokens(); };
  if (cells() > max_tokens_ / slices() || cells_for_each(slices()) < 1) {
    while (slices() > 1 && cells_for_each(slices()) < std::max(cells(), kFewestUsefulCells)) {
      video.frames = (slices() - 1) * options_.layout.frames;
    }
  }
  const Size fitted = size();
  return {video.frames, fitted.height, fitted.width};
}

std::shared_ptr<const Processor> GridProcessor::narrowed(const ProcessorLimits& limits) const {
  if (limits.split || limits.max_soft_tokens) {
    throw InvalidInput("this model takes min_pixels and max_pixels, but not do_image_splitting or max_soft_tokens");
  }
  const std::optional<int> least = limits.min_pixels ? limits.min_pixels : limits.shortest_edge;
  const std::optional<int> most = limits.max_pixels ? limits.max_pixels : limits.longest_edge;
  const bool bounds_video = options_.time != VideoTime::text || !limits.max_pixels;
  const std::int64_t highest = std::max(options_.image_pixels.most, bounds_video ? options_.video_pixels.most : 0);
  if (most > highest) throw InvalidInput("max_pixels may be at most the server's " + std::to_string(highest));
  if (least > most.value_or(highest)) throw InvalidInput("min_pixels is more than max_pixels");
  GridOptions options = options_;
  for (PixelLimits* pixels : {&options.image_pixels, &options.video_pixels}) {
    // Limits on all frames together are `size`'s to change, and the others are for one picture.
    const bool is_total = pixels == &options.video_pixels && options.time == VideoTime::text;
    pixels->most = std::min<std::int64_t>(pixels->most, (is_total ? limits.longest_edge : most).value_or(INT32_MAX));
    pixels->least =
        std::min<std::int64_t>(pixels->most, (is_total ? limits.shortest_edge : least).value_or(pixels->least));
  }
  if (limits.max_tokens)
    options.token_limit = std::min(*limits.max_tokens, options.token_limit == 0 ? INT32_MAX : options.token_limit);
  const auto narrow = std::make_shared<GridProcessor>(options);
  narrow->max_tokens_ = std::min(narrow->max_tokens_, max_tokens_);
  narrow->max_batch_cells_ = std::min(narrow->max_batch_cells_, max_batch_cells_);
  return narrow;
}

void GridProcessor::describe(const Video& video, MediaGrid grid, Media& media) const {
  const int slice_frames = options_.layout.frames;
  if (options_.time != VideoTime::text) {
    if (options_.time == VideoTime::seconds) {
      grid.time_step = slice_frames / video.frames_per_second * options_.positions_per_second;
    }
    media.prompt_text = repeat(video_marker(), grid.tokens());
    media.grids = {grid};
    return;
  }
  const auto seconds = [&](std::size_t frame) {
    return static_cast<double>(std::min(frame, video.frames.size() - 1)) / video.frames_per_second;
  };
  const std::string cells = "<|vision_start|>" + repeat(video_marker(), grid.height * grid.width) + "<|vision_end|>";
  for (std::size_t first = 0; first < video.frames.size(); first += slice_frames) {
    media.prompt_text += time_stamp((seconds(first) + seconds(first + slice_frames - 1)) / 2) + cells;
    media.grids.push_back({1, grid.height, grid.width});
  }
}

std::shared_ptr<const Media> GridProcessor::process(const Video& video) const {
  check_frames(video.frames);
  if (!(video.frames_per_second >= 1e-3)) throw InvalidInput("the video's frame rate must be at least 0.001 a second");
  const Size size = frame_size({video.frames.front().height, video.frames.front().width}, video.frames.size());
  const MediaGrid grid = grid_of(size, video.frames.size());
  const int cells = grid.height * grid.width;
  check_tokens(std::int64_t{cells} * grid.frames, max_tokens_, "send a shorter video");
  check_tokens(cells, max_batch_cells_, "send smaller frames");

  std::vector<Image> resized;
  resized.reserve(video.frames.size());
  for (const Image& frame : video.frames) resized.push_back(resize(frame, size, options_.filter));

  Media media{.placeholder = options_.video_token};
  describe(video, grid, media);
  const int slices = std::max(1, std::min(kSharedBatchCells, max_batch_cells_) / cells);
  for (int slice = 0; slice < grid.frames; slice += slices) {
    const auto rest = std::span(resized).subspan(slice * options_.layout.frames);
    const auto frames = rest.first(std::min<std::size_t>(rest.size(), slices * options_.layout.frames));
    media.batches.push_back(cut_patches(frames, options_.layout, slice * cells));
  }
  return seal(std::move(media), resized);
}

}  // namespace windlass
