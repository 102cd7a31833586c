#include "server/api/media_parts.h"

#include <algorithm>

#include "server/api/options.h"
#include "server/media/reader.h"
#include "server/support/text.h"

namespace windlass {
namespace {

using MediaPtr = std::shared_ptr<const Media>;

// The model's processor, as the request's `mm_processor_kwargs` lower its limits.
std::shared_ptr<const Processor> request_processor(const Field& kwargs, const Service& service) {
  if (!kwargs || kwargs.object().empty()) return service.model->processor();
  if (!service.model->processor()) kwargs.fail("cannot be used: this model takes no images or video");
  for (const auto& [key, value] : kwargs.object().items()) {
    constexpr std::array kKnown = {"min_pixels", "max_pixels",      "size", "do_image_splitting", "max_soft_tokens",
                                   "fps",        "do_sample_frames"};
    if (std::ranges::count(kKnown, key) == 0) kwargs.refuse({key.c_str()});
  }
  ProcessorLimits limits{.min_pixels = kwargs["min_pixels"].integer(1),
                         .max_pixels = kwargs["max_pixels"].integer(1),
                         .shortest_edge = kwargs["size"]["shortest_edge"].integer(1),
                         .longest_edge = kwargs["size"]["longest_edge"].integer(1),
                         .max_soft_tokens = kwargs["max_soft_tokens"].integer(1)};
  if (const Field split = kwargs["do_image_splitting"]) limits.split = split.flag_or(true);
  try {
    return service.model->processor()->narrowed(limits);
  } catch (const InvalidInput& error) {
    kwargs.fail(std::string("cannot be used: ") + error.what());
  }
}

void check_counts(std::span<const MediaPart> parts, const MediaLimits& limits) {
  std::array<int, 2> counts{};
  for (const MediaPart& part : parts) {
    const int most = part.is_video ? limits.max_videos : limits.max_images;
    if (++counts[part.is_video ? 1 : 0] <= most) continue;
    part.url.fail(std::string(part.is_video ? "is one video" : "is one image") + " too many: a request may have " +
                  std::to_string(most) + " (--limit-mm-per-prompt)");
  }
}

class Preparation {
 public:
  explicit Preparation(const Call& call)
      : limits_(call.service.flags.media),
        kwargs_(call.body["mm_processor_kwargs"]),
        processor_(request_processor(kwargs_, call.service)),
        check_wanted_([&call] { call.check_wanted(); }),
        reader_(call.service.media_access, limits_, check_wanted_),
        budget_(limits_),
        turn_(*call.service.media_memory) {}

  MediaPtr image(const MediaPart& part) {
    const std::string& url = part.url.text();
    const std::string file = part.is_bare_base64 ? reader_.read("data:;base64," + url) : reader_.read(url);
    return turn_.prepare([&] { return processor_->process(decode_image(file, budget_)); }, check_wanted_);
  }

  MediaPtr video(const MediaPart& part, int tokens) {
    const std::shared_ptr<const Processor> processor = processor_->narrowed({.max_tokens = tokens});
    const double fps = part.fps.value_or(read_fps(kwargs_["fps"]).value_or(limits_.video_fps));
    const VideoOptions options{fps, *processor, limits_, check_wanted_};
    const std::vector<std::string> frames = read_frame_list(part.url.text());
    const std::string file = frames.empty() ? reader_.read(part.url.text()) : "";
    const auto decode = [&] {
      return processor->process(frames.empty() ? decode_video(file, options, budget_)
                                               : decode_frames(frames, options, budget_));
    };
    return turn_.prepare(decode, check_wanted_);
  }

 private:
  const MediaLimits& limits_;
  Field kwargs_;
  std::shared_ptr<const Processor> processor_;
  std::function<void()> check_wanted_;
  MediaReader reader_;
  PixelBudget budget_;
  MediaMemory::Turn turn_;
};

}  // namespace

void refuse_audio(const Field& type) {
  if (!type.is_text() || !contains(type.text(), "audio")) return;
  type.fail("is " + quote(type.text()) + ", but audio is not supported; send a transcript as text",
            "unsupported_value");
}

std::optional<double> read_fps(const Field& field) {
  return field.number(0.01, 60) ? std::optional(field.json().get<double>()) : std::nullopt;
}

std::vector<MediaPtr> prepare_media(const Call& call, const Field& messages, std::span<const MediaPart> parts,
                                    std::size_t text_tokens) {
  if (parts.empty() && !call.body["mm_processor_kwargs"]) return {};
  check_counts(parts, call.service.flags.media);
  Preparation preparation(call);
  std::vector<MediaPtr> media(parts.size());
  auto videos_left = std::ranges::count_if(parts, &MediaPart::is_video);
  std::size_t tokens = 0;
  for (const bool videos : {false, true}) {
    for (std::size_t index = 0; index < parts.size(); ++index) {
      const MediaPart& part = parts[index];
      if (part.is_video != videos) continue;
      const std::int64_t room = call.service.max_model_len() - static_cast<std::int64_t>(text_tokens + tokens);
      try {
        media[index] = videos
                           ? preparation.video(part, static_cast<int>(std::max<std::int64_t>(room / videos_left--, 1)))
                           : preparation.image(part);
      } catch (const InvalidInput& error) {
        part.url.fail(std::string("cannot be used: ") + error.what());
      }
      check_prompt_size(messages, tokens += media[index]->tokens(), call.service);
    }
  }
  return media;
}

}  // namespace windlass
