#include "model_runner/vision/processing.h"

#include "model_runner/sha256.h"

namespace windlass {

void check_frames(std::span<const Image> frames) {
  if (frames.empty()) throw InvalidInput("the video has no frames");
  for (const Image& frame : frames) {
    if (frame.height < 1 || frame.width < 1) throw InvalidInput("the image has no pixels");
    if (frame.rgb.size() != std::size_t{3} * frame.height * frame.width) {
      throw InvalidInput("the image's pixels do not match its size");
    }
    if (frame.height != frames.front().height || frame.width != frames.front().width) {
      throw InvalidInput("the video's frames differ in size");
    }
  }
}

void check_tokens(std::int64_t tokens, int limit, const std::string& advice) {
  if (tokens <= limit) return;
  throw InvalidInput("it needs " + std::to_string(tokens) + " tokens, and one image or video may have " +
                     std::to_string(limit) + ": " + advice);
}

std::string repeat(std::string_view text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) result += text;
  return result;
}

std::shared_ptr<const Media> seal(Media media, std::span<const Image> resized) {
  Sha256 digest;
  // Each part follows its length, so that no two lists of parts run together alike.
  const auto add = [&](const auto& values) { digest.add(std::array{values.size()}).add(values); };

  std::vector<double> grids;
  for (const MediaGrid& grid : media.grids) {
    grids.insert(grids.end(), {1.0 * grid.frames, 1.0 * grid.height, 1.0 * grid.width, grid.time_step});
  }
  add(grids);
  add(media.prompt_text);
  for (const Image& image : resized) add(image.rgb);
  media.digest = digest.finish();
  return std::make_shared<const Media>(std::move(media));
}

}  // namespace windlass
