// The ffmpeg program, which may read nothing but the file that it is given.
#pragma once

#include <optional>

#include "server/media/child_process.h"
#include "server/media/decode.h"

namespace windlass {

// What a file's first video stream holds, from its first key frame on.
struct Footage {
  int width = 0;  // as stored, before any rotation
  int height = 0;
  double seconds = 0;
  std::int64_t frames = 0;
  double longest_key_gap = 0;  // in seconds
  bool starts_between_keys = false;
};

struct Sampling {
  double frames_per_second = 0;
  int most_frames = 0;
  std::optional<VideoShape> shrink_to;  // turned as the video is
};

// A bad file throws InvalidInput, and ffmpeg's own end std::runtime_error. Both calls share --video-timeout.
class Ffmpeg {
 public:
  Ffmpeg(std::string_view file, const MediaLimits& limits, std::function<void()> check_wanted);

  // Decodes nothing. The container's own duration would not do, as a browser's recording has none.
  Footage survey() const;
  std::vector<Image> decode(const Footage& footage, const Sampling& sampling, PixelBudget& budget) const;

 private:
  ChildProcess start(const std::string& input_options, const std::string& output_options) const;

  std::string_view file_;
  const MediaLimits& limits_;
  ChildProcess::Bounds bounds_;
};

}  // namespace windlass
