// Gemma's processing: an image of any size is resized, up or down, to one view of about a fixed number of cells.
#pragma once

#include "model_runner/vision/patches.h"
#include "model_runner/vision/resize.h"

namespace windlass {

// The values of `max_soft_tokens` that Gemma 4 was trained with.
inline constexpr std::array kSoftTokenBudgets{70, 140, 280, 560, 1120};
inline constexpr const char* kSoftTokenRule = "must be 70, 140, 280, 560 or 1120";

// How an image is written in a prompt: `marker` becomes `opening`, a `placeholder` for each cell, and `closing`.
struct ViewText {
  std::string marker;
  std::string opening;
  std::string placeholder;
  std::string closing;
};

struct ViewOptions {
  PatchLayout layout;
  Filter filter = Filter::bicubic;
  int cells = 0;
  bool keeps_shape = false;  // then a view has at most `cells`; otherwise it is a square of them
  ViewText text;
  TokenId image_token = 0;
  int token_limit = 0;  // if not 0, lowers max_tokens()
};

// In cells of `side` pixels, the largest grid of at most `cells` that has about the shape of `size`.
Size fill_grid(Size size, int side, int cells);

class ViewProcessor final : public Processor {
 public:
  explicit ViewProcessor(ViewOptions options) : options_(std::move(options)) {}

  int max_tokens() const;

  std::string_view image_marker() const override { return options_.text.marker; }
  std::string_view video_marker() const override { return {}; }
  std::shared_ptr<const Media> process(const Image& image) const override;
  std::shared_ptr<const Media> process(const Video& video) const override;
  std::shared_ptr<const Processor> narrowed(const ProcessorLimits& limits) const override;

 private:
  ViewOptions options_;
};

}  // namespace windlass
