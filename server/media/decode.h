// From a file to pixels. A file that is bad, or past a limit, throws InvalidInput.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "model_runner/media.h"

namespace windlass {

struct MediaLimits {
  std::int64_t max_image_pixels = 64'000'000;  // of one image or frame
  std::int64_t max_request_pixels = 256'000'000;
  int max_images = INT32_MAX;  // in one request
  int max_videos = INT32_MAX;
  std::optional<std::size_t> max_prepared_bytes{};  // of all requests; unset suits the device
  int max_video_frames = 768;
  int video_timeout_seconds = 30;
  double video_fps = 2;
  // For all of a request's downloads and local files together.
  std::size_t max_media_bytes = std::size_t{64} << 20;
  int download_timeout_seconds = 10;
};

// Counts one request's pixels before they are allocated.
class PixelBudget {
 public:
  explicit PixelBudget(const MediaLimits& limits) : limits_(limits) {}
  // Only that one picture is within the limit.
  void check(std::int64_t width, std::int64_t height) const;
  void spend(std::int64_t width, std::int64_t height);
  std::int64_t left() const { return limits_.max_request_pixels - spent_; }

 private:
  const MediaLimits& limits_;
  std::int64_t spent_ = 0;
};

// Upright, and over white where it is transparent. The format is told from the content.
Image decode_image(std::string_view file, PixelBudget& budget);

// A video is thinned evenly to the limit on frames, and shrunk as the processor would, before it is all in memory.
struct VideoOptions {
  double frames_per_second;  // to take; of a list of frames, that it has
  const Processor& processor;
  const MediaLimits& limits;
  std::function<void()> check_wanted;  // throws to give up
};

Video decode_video(std::string_view file, const VideoOptions& options, PixelBudget& budget);
// Each file is an image, and there is at least one.
Video decode_frames(std::span<const std::string> files, const VideoOptions& options, PixelBudget& budget);

}  // namespace windlass
