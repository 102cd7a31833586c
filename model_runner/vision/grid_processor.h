// Qwen-VL's processing: a picture keeps its shape, and becomes a grid of as many cells as its size earns.
#pragma once

#include "model_runner/vision/patches.h"
#include "model_runner/vision/resize.h"

namespace windlass {

// Bounds on an area, in pixels.
struct PixelLimits {
  std::int64_t least = 0;
  std::int64_t most = 0;
};

// How a video's time reaches the decoder.
enum class VideoTime : std::uint8_t {
  slice_index,  // M-RoPE counts slices
  seconds,      // M-RoPE counts `positions_per_second`
  text,         // each slice is an image behind a time stamp, and the pixel limits are for all frames together
};

struct GridOptions {
  PatchLayout layout;
  Filter filter = Filter::bicubic;
  PixelLimits image_pixels;
  PixelLimits video_pixels;
  VideoTime time = VideoTime::slice_index;
  double positions_per_second = 0;
  TokenId image_token = 0;
  TokenId video_token = 0;
  int token_limit = 0;  // if not 0, lowers max_tokens()
};

// The nearest size whose sides are multiples of `side` and whose area is about within `limits`.
Size fit_to_grid(Size size, int side, PixelLimits limits);

class GridProcessor final : public Processor {
 public:
  explicit GridProcessor(const GridOptions& options);

  int max_batch_cells() const { return max_batch_cells_; }
  int max_tokens() const { return max_tokens_; }

  std::string_view image_marker() const override { return "<|image_pad|>"; }
  std::string_view video_marker() const override { return "<|video_pad|>"; }
  std::shared_ptr<const Media> process(const Image& image) const override;
  std::shared_ptr<const Media> process(const Video& video) const override;
  VideoShape fit(VideoShape video) const override;
  std::shared_ptr<const Processor> narrowed(const ProcessorLimits& limits) const override;

 private:
  MediaGrid grid_of(Size size, std::size_t frames) const;
  int stamp_tokens() const;
  int cells_for_each(int slices) const;
  Size frame_size(Size original, std::size_t frames) const;
  void describe(const Video& video, MediaGrid grid, Media& media) const;

  GridOptions options_;
  int max_batch_cells_ = 0;
  int max_tokens_ = 0;
};

}  // namespace windlass
