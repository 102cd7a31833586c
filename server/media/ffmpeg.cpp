#include "server/media/ffmpeg.h"

#include <algorithm>
#include <sstream>

#include "server/support/text.h"

namespace windlass {
namespace {

constexpr std::size_t kFfmpegMemory = std::size_t{2} << 30;
// Containers that hold their own data. Playlists and concat scripts, which name other files, are left out.
constexpr const char* kContainers = "mov,matroska,avi,gif,mpegts,mpeg,ogg,flv,asf";
// Past this many pixels, about 8 s of 1080p, frames that no wanted one depends on are not decoded.
constexpr double kPixelsWorthSkipping = 5e8;
constexpr int kFramesPerSampleToSkip = 4;

// Waits for it to end. True if it has no fault to report.
bool finish(ChildProcess& ffmpeg) {
  constexpr int kKilledUnderShell = 137;
  constexpr int kStoppedBySignal = 255;
  const std::optional<int> code = ffmpeg.wait();
  if (!code || *code == kKilledUnderShell || *code == kStoppedBySignal) {
    throw std::runtime_error("ffmpeg was killed while it read a video; the server may be short of memory");
  }
  return *code == 0;
}

[[noreturn]] void fail_unreadable(const ChildProcess& ffmpeg) {
  throw InvalidInput("ffmpeg could not read it as a video: " + std::string(trim(ffmpeg.complaints())));
}

// A line of the framecrc format: stream, decoding time, showing time, duration, size, checksum, and perhaps flags.
struct Packet {
  explicit Packet(const std::string& line) {
    std::istringstream fields(replace_all(line, ",", " "));
    std::int64_t decoded_at = 0;
    std::int64_t shown_at = 0;
    fields >> decoded_at >> decoded_at >> shown_at >> duration;
    time = static_cast<double>(shown_at == INT64_MIN ? decoded_at : shown_at);
    if (const std::size_t at = line.find("F=0x"); at != std::string::npos) {
      flags = std::strtol(line.c_str() + at + 2, nullptr, 16);
    }
  }

  bool is_key() const { return (flags & 1) != 0; }
  bool is_edited_out() const { return (flags & 4) != 0; }

  double time = 0;
  double duration = 0;
  long flags = 1;
};

// A PPM frame is three lines, "P6", "WIDTH HEIGHT" and "255", and then its pixels.
std::optional<Image> read_frame(ChildProcess& ffmpeg, PixelBudget& budget) {
  const std::optional<std::string> size = ffmpeg.read_line() ? ffmpeg.read_line() : std::nullopt;
  if (!size || !ffmpeg.read_line()) return std::nullopt;
  Image frame;
  std::istringstream(*size) >> frame.width >> frame.height;
  budget.spend(frame.width, frame.height);
  frame.rgb.resize(std::size_t{3} * frame.width * frame.height);
  if (!ffmpeg.read(std::as_writable_bytes(std::span(frame.rgb)))) return std::nullopt;
  return frame;
}

std::string frames_to_skip(const Footage& footage, const Sampling& sampling) {
  if (static_cast<double>(footage.frames) * footage.width * footage.height < kPixelsWorthSkipping) return "default";
  if (footage.longest_key_gap * sampling.frames_per_second <= 1) return "nokey";
  return footage.frames / sampling.most_frames >= kFramesPerSampleToSkip ? "noref" : "default";
}

}  // namespace

Ffmpeg::Ffmpeg(std::string_view file, const MediaLimits& limits, std::function<void()> check_wanted)
    : file_(file),
      limits_(limits),
      bounds_{std::chrono::steady_clock::now() + std::chrono::seconds(limits.video_timeout_seconds), kFfmpegMemory,
              std::move(check_wanted)} {}

ChildProcess Ffmpeg::start(const std::string& input_options, const std::string& output_options) const {
  std::ostringstream line;
  // A broadcast may not say its size until its first key frame.
  line << "ffmpeg -nostdin -loglevel error -threads 2 -filter_threads 1 -analyzeduration 60M -probesize 64M"
       << " -protocol_whitelist file -format_whitelist " << kContainers << " -max_pixels "
       << std::min<std::int64_t>(limits_.max_image_pixels, INT32_MAX) << input_options << " -i /dev/stdin -map 0:v:0 "
       << output_options << " pipe:1";
  return {split(line.str(), ' '), file_, bounds_};
}

Footage Ffmpeg::survey() const {
  ChildProcess ffmpeg = start("", "-c:v copy -copyinkf -f framecrc");
  Footage footage;
  double tick = 0;
  bool has_key = false;
  double first = 0;
  double last_key = 0;
  double end = 0;
  while (const std::optional<std::string> line = ffmpeg.read_line()) {
    std::istringstream value(line->substr(line->find(':') + 1));
    char between = 0;
    if (double per_second = 0; line->starts_with("#tb") && value >> tick >> between >> per_second) tick /= per_second;
    if (line->starts_with("#dimensions")) value >> footage.width >> between >> footage.height;
    if (line->starts_with('#')) continue;

    const Packet packet(*line);
    has_key = has_key || packet.is_key();
    if (packet.is_edited_out()) continue;
    // What comes before the first key frame, or is shown before it, needs frames that the file lacks.
    if (!has_key || (footage.frames > 0 && packet.time < first)) footage.starts_between_keys = true;
    if (!has_key) continue;
    if (footage.frames++ == 0) first = last_key = end = packet.time;
    end = std::max(end, packet.time + packet.duration);
    footage.longest_key_gap = std::max(footage.longest_key_gap, (packet.time - last_key) * tick);
    if (packet.is_key()) last_key = packet.time;
  }
  const bool is_whole = finish(ffmpeg);
  if (!is_whole || footage.width < 1 || footage.height < 1) fail_unreadable(ffmpeg);
  if (footage.frames == 0) throw InvalidInput("ffmpeg could not read it as a video: it has no key frame");
  footage.seconds = (end - first) * tick;
  return footage;
}

std::vector<Image> Ffmpeg::decode(const Footage& footage, const Sampling& sampling, PixelBudget& budget) const {
  std::ostringstream output;
  output.precision(9);
  // Rounding up keeps the frame on show at each instant, from the very first, however short the clip.
  output << "-vf setpts=PTS-STARTPTS,fps=" << std::fixed << sampling.frames_per_second << ":round=up";
  if (sampling.shrink_to) {
    const auto [shorter, longer] = std::minmax(sampling.shrink_to->width, sampling.shrink_to->height);
    output << ",scale='if(gt(iw,ih)," << longer << ',' << shorter << ")':'if(gt(iw,ih)," << shorter << ',' << longer
           << ")':flags=bicubic";
  }
  output << " -frames:v " << sampling.most_frames << " -pix_fmt rgb24 -threads 1 -c:v ppm -f image2pipe";
  const std::string errors = footage.starts_between_keys ? " -max_error_rate 1" : " -xerror";
  ChildProcess ffmpeg = start(errors + " -skip_frame " + frames_to_skip(footage, sampling), output.str());

  std::vector<Image> frames;
  while (std::optional<Image> frame = read_frame(ffmpeg, budget)) frames.push_back(std::move(*frame));
  // It exits with 0 after some errors, such as a file that ends early.
  const bool is_whole = finish(ffmpeg) && ffmpeg.complaints().empty();
  if (frames.empty() || (!is_whole && !footage.starts_between_keys)) fail_unreadable(ffmpeg);
  return frames;
}

}  // namespace windlass
