// From a request's image and video parts to media that the engine takes.
#pragma once

#include <optional>
#include <span>

#include "server/api/endpoints.h"

namespace windlass {

struct MediaPart {
  Field url;
  bool is_video = false;
  std::optional<double> fps{};  // its own
  bool is_bare_base64 = false;  // `url` is only what would follow a data URL's comma
};

// Fails if this type, of a part or of a file, is a kind of audio.
void refuse_audio(const Field& type);

// In full precision: as a float, 0.2 would put each slice of a video one position early.
std::optional<double> read_fps(const Field& field);

// In the parts' order. Videos shrink to share what the images and `text_tokens` leave of the context.
std::vector<std::shared_ptr<const Media>> prepare_media(const Call& call, const Field& messages,
                                                        std::span<const MediaPart> parts, std::size_t text_tokens);

}  // namespace windlass
