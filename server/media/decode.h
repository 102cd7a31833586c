// From a file to pixels. Everything here throws InvalidInput.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "model_runner/media.h"

namespace windlass {

struct MediaLimits {
  std::int64_t max_image_pixels = 64'000'000;  // of one image or frame
  std::int64_t max_request_pixels = 256'000'000;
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
  void spend(std::int64_t width, std::int64_t height);

 private:
  const MediaLimits& limits_;
  std::int64_t spent_ = 0;
};

// Upright, and over white where it is transparent. The format is told from the content.
Image decode_image(std::string_view file, PixelBudget& budget);

// Runs ffmpeg, which may read nothing but `file`.
Video decode_video(std::string_view file, double frames_per_second, const MediaLimits& limits, PixelBudget& budget);

}  // namespace windlass
