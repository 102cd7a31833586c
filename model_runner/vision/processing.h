// What the processors have in common.
#pragma once

#include "model_runner/vision/resize.h"

namespace windlass {

// Throws InvalidInput unless there is a frame, and all are of one size with some pixels.
void check_frames(std::span<const Image> frames);
// Throws InvalidInput if `tokens` is over `limit`. `advice` says how to need fewer.
void check_tokens(std::int64_t tokens, int limit, const std::string& advice);

std::string repeat(std::string_view text, int times);

// Sets the digest, from the media's text and grids and from `resized`, the pixels that its batches were cut from.
std::shared_ptr<const Media> seal(Media media, std::span<const Image> resized);

}  // namespace windlass
