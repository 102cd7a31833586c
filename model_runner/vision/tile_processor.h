// Idefics3's processing: an image is stretched over square tiles of one size, followed by a view of the whole.
#pragma once

#include "model_runner/vision/patches.h"
#include "model_runner/vision/resize.h"

namespace windlass {

struct TileOptions {
  PatchLayout layout;
  Filter filter = Filter::lanczos;
  int tile = 0;          // pixels a side
  int longest_side = 0;  // every image is first scaled to this
  bool split = true;     // otherwise there is only the view of the whole
  TokenId image_token = 0;
  int token_limit = 0;  // if not 0, lowers max_tokens()
};

class TileProcessor final : public Processor {
 public:
  explicit TileProcessor(const TileOptions& options) : options_(options) {}

  int cells_per_tile() const { return tile_grid().tokens(); }
  int max_tokens() const;

  std::string_view image_marker() const override { return "<image>"; }
  std::string_view video_marker() const override { return {}; }
  std::shared_ptr<const Media> process(const Image& image) const override;
  std::shared_ptr<const Media> process(const Video& video) const override;
  std::shared_ptr<const Processor> narrowed(const ProcessorLimits& limits) const override;

 private:
  MediaGrid tile_grid() const;
  void add_view(Media& media, const Image& view, const std::string& label) const;

  TileOptions options_;
};

}  // namespace windlass
