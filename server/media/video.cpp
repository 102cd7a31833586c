#include <optional>
#include <sstream>
#include <system_error>

#include "server/media/child_process.h"
#include "server/media/decode.h"
#include "server/text.h"

namespace windlass {
namespace {

constexpr std::size_t kFfmpegMemory = std::size_t{2} << 30;
// Containers that hold their own data. Playlists and concat scripts, which name other files, are left out.
constexpr const char* kContainers = "mov,matroska,avi,gif,mpegts,mpeg,ogg,flv,asf";

std::vector<std::string> ffmpeg_command(double frames_per_second, const MediaLimits& limits) {
  std::ostringstream line;
  line << "ffmpeg -nostdin -loglevel error -xerror -threads 2 -filter_threads 1"
       << " -protocol_whitelist file -format_whitelist " << kContainers << " -max_pixels "
       << std::min<std::int64_t>(limits.max_image_pixels, INT32_MAX)
       << " -i /dev/stdin -map 0:v:0"
       // Rounding up keeps the frame on show at each instant, from the very first, however short the clip.
       << " -vf fps=" << frames_per_second << ":round=up -pix_fmt rgb24 -threads 1 -c:v ppm -f image2pipe pipe:1";
  std::istringstream words(line.str());
  std::vector<std::string> command;
  for (std::string word; words >> word;) command.push_back(word);
  return command;
}

// A PPM frame is three lines, "P6", "WIDTH HEIGHT" and "255", and then its pixels.
std::optional<Image> read_frame(ChildProcess& ffmpeg, PixelBudget& budget) {
  std::string header;
  for (int lines = 0; lines < 3; lines += header.back() == '\n' ? 1 : 0) {
    if (!ffmpeg.read(std::as_writable_bytes(std::span(&header.append(1, '\0').back(), 1)))) return std::nullopt;
  }
  Image frame;
  std::istringstream(header.substr(2)) >> frame.width >> frame.height;
  budget.spend(frame.width, frame.height);
  frame.rgb.resize(std::size_t{3} * frame.width * frame.height);
  if (!ffmpeg.read(std::as_writable_bytes(std::span(frame.rgb)))) return std::nullopt;
  return frame;
}

Video run_ffmpeg(std::string_view file, double frames_per_second, const MediaLimits& limits, PixelBudget& budget) {
  ChildProcess ffmpeg(ffmpeg_command(frames_per_second, limits), file,
                      std::chrono::seconds(limits.video_timeout_seconds), kFfmpegMemory);
  Video video{.frames_per_second = frames_per_second};
  while (std::optional<Image> frame = read_frame(ffmpeg, budget)) {
    if (std::ssize(video.frames) == limits.max_video_frames) {
      throw InvalidInput("it has more than " + std::to_string(limits.max_video_frames) +
                         " frames at this rate (--max-video-frames); send a shorter clip or a lower fps");
    }
    video.frames.push_back(std::move(*frame));
  }
  // It exits with 0 after some errors, such as a file that ends early.
  if (!ffmpeg.succeeded() || video.frames.empty() || !ffmpeg.complaints().empty()) {
    throw InvalidInput("ffmpeg could not read it as a video: " + std::string(trim(ffmpeg.complaints())));
  }
  return video;
}

}  // namespace

Video decode_video(std::string_view file, double frames_per_second, const MediaLimits& limits, PixelBudget& budget) {
  try {
    return run_ffmpeg(file, frames_per_second, limits, budget);
  } catch (const ChildProcess::TimedOut&) {
    throw InvalidInput("ffmpeg took more than " + std::to_string(limits.video_timeout_seconds) +
                       " s to decode it (--video-timeout)");
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::no_such_file_or_directory) throw;
    throw InvalidInput("video needs the ffmpeg program, which is not installed on this server");
  }
}

}  // namespace windlass
