// Which of a video's frames to take, and at what size.
#include <algorithm>
#include <cmath>
#include <system_error>

#include "model_runner/vision/resize.h"
#include "server/media/decode.h"
#include "server/media/ffmpeg.h"

namespace windlass {
namespace {

// Up to this many pixels in all, frames come whole, and the processor resizes them as the model was trained.
constexpr std::int64_t kMostWholePixels = 32'000'000;
constexpr double kLowestRate = 1e-3;

InvalidInput too_slow(const MediaLimits& limits) {
  return InvalidInput{"it took more than " + std::to_string(limits.video_timeout_seconds) +
                      " s to decode (--video-timeout)"};
}

Video run_ffmpeg(std::string_view file, const VideoOptions& options, PixelBudget& budget) {
  const Ffmpeg ffmpeg(file, options.limits, options.check_wanted);
  const Footage footage = ffmpeg.survey();
  budget.check(footage.width, footage.height);
  const double at_full_rate = std::max(1.0, std::ceil(footage.seconds * options.frames_per_second - 1e-6));
  const int most = options.limits.max_video_frames;
  const VideoShape shape =
      options.processor.fit({static_cast<int>(std::min<double>(at_full_rate, most)), footage.height, footage.width});

  // The last frame's duration is not always stored, so there may be one more than was counted.
  Sampling sampling{options.frames_per_second, shape.frames + (shape.frames < most ? 1 : 0)};
  if (shape.frames < at_full_rate) sampling = {shape.frames / footage.seconds, shape.frames};
  const std::int64_t area = std::int64_t{footage.width} * footage.height;
  const bool is_large = area * sampling.most_frames > std::min(kMostWholePixels, budget.left());
  if (is_large && std::int64_t{shape.width} * shape.height < area) sampling.shrink_to = shape;
  return {ffmpeg.decode(footage, sampling, budget), std::max(sampling.frames_per_second, kLowestRate)};
}

}  // namespace

Video decode_video(std::string_view file, const VideoOptions& options, PixelBudget& budget) {
  try {
    return run_ffmpeg(file, options, budget);
  } catch (const ChildProcess::TimedOut&) {
    throw too_slow(options.limits);
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::no_such_file_or_directory) throw;
    throw InvalidInput("video needs the ffmpeg program, which is not installed on this server");
  }
}

Video decode_frames(std::span<const std::string> files, const VideoOptions& options, PixelBudget& budget) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(options.limits.video_timeout_seconds);
  const auto decode = [&](std::int64_t index) {
    options.check_wanted();
    if (std::chrono::steady_clock::now() > deadline) throw too_slow(options.limits);
    PixelBudget alone(options.limits);  // only one is whole at a time
    try {
      return decode_image(files[index], alone);
    } catch (const InvalidInput& error) {
      throw InvalidInput("of frame " + std::to_string(index + 1) + ", " + error.what());
    }
  };
  const std::int64_t count = std::ssize(files);
  Image frame = decode(0);
  const auto wanted = static_cast<int>(std::min<std::int64_t>(count, options.limits.max_video_frames));
  const VideoShape shape = options.processor.fit({wanted, frame.height, frame.width});
  const double rate = options.frames_per_second * shape.frames / static_cast<double>(count);
  Video video{.frames_per_second = std::max(rate, kLowestRate)};
  for (std::int64_t taken = 0; taken < shape.frames; ++taken) {
    if (taken > 0) frame = decode(taken * count / shape.frames);
    budget.spend(shape.width, shape.height);
    video.frames.push_back(resize(frame, {shape.height, shape.width}, Filter::bicubic));
  }
  return video;
}

}  // namespace windlass
