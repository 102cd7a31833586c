// Images and videos: decoded, and prepared for a vision tower.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "graph/sampling.h"
#include "graph/shape.h"

namespace windlass {

// A request's own fault, such as an image too thin to resize. The message is for its sender.
class InvalidInput : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

using Digest = std::array<std::uint8_t, 32>;

// Upright 8-bit RGB, row-major.
struct Image {
  int height = 0;
  int width = 0;
  std::vector<std::uint8_t> rgb;
};

struct Video {
  std::vector<Image> frames;  // all of one size
  double frames_per_second = 2;
};

struct VideoShape {
  int frames = 0;
  int height = 0;
  int width = 0;
};

// One run of the vision program: tiles or frames that attend to nothing outside it.
struct VisionBatch {
  struct Input {
    std::string name;
    std::vector<std::byte> bytes;
  };
  std::int64_t windows = 0;
  std::int64_t frames = 0;
  std::vector<Input> inputs;       // all but `embedding_rows`, which the runner adds
  std::vector<std::int32_t> rows;  // for each cell the tower makes, which of the media's embeddings it is
};

// Consecutive placeholder tokens: a grid of merged cells.
struct MediaGrid {
  int frames = 1;
  int height = 0;
  int width = 0;
  double time_step = 1;  // frame k lies trunc(k * time_step) along M-RoPE's first axis

  int tokens() const { return frames * height * width; }
};

struct Media {
  Digest digest{};               // of pixels, grids, options and timing
  std::string prompt_text;       // what stands in the prompt in place of the template's placeholder
  TokenId placeholder = 0;       // the token in `prompt_text` that embeddings replace
  std::vector<MediaGrid> grids;  // in prompt order; embeddings are numbered through them
  std::vector<VisionBatch> batches;

  int tokens() const;
};

// Where one grid of a Media lies in a prompt.
struct MediaSpan {
  std::shared_ptr<const Media> media;
  MediaGrid grid;
  int first_row = 0;  // among the media's embeddings
  int offset = 0;     // in the prompt

  int end() const { return offset + grid.tokens(); }
};

// The span that a cut after so many tokens would split, if there is one. `spans` are in order.
const MediaSpan* split_by(std::span<const MediaSpan> spans, int tokens);
// The first cut from there on that splits none.
int past_media(std::span<const MediaSpan> spans, int tokens);

// Finds each grid's placeholders in a tokenized prompt. Throws InvalidInput if they do not match.
std::vector<MediaSpan> locate_media(std::span<const TokenId> prompt,
                                    std::span<const std::shared_ptr<const Media>> media);

// What one request asks of a processor, under transformers' names.
struct ProcessorLimits {
  std::optional<int> min_pixels{};
  std::optional<int> max_pixels{};
  std::optional<int> shortest_edge{};
  std::optional<int> longest_edge{};
  std::optional<bool> split{};
  std::optional<int> max_soft_tokens{};
  std::optional<int> max_tokens{};  // of the context, for one video
};

// Resizes and cuts pictures as the model was trained. Thread-safe. Throws InvalidInput.
class Processor {
 public:
  virtual ~Processor() = default;
  // The text that the chat template writes for an image or a video part. Empty if the model takes none.
  virtual std::string_view image_marker() const = 0;
  virtual std::string_view video_marker() const = 0;
  virtual std::shared_ptr<const Media> process(const Image& image) const = 0;
  virtual std::shared_ptr<const Media> process(const Video& video) const = 0;
  // How many frames of such a video it can take, and the size that it gives them.
  virtual VideoShape fit(VideoShape video) const { return video; }
  // The same within lower limits. It refuses higher ones, and those that mean nothing to it.
  virtual std::shared_ptr<const Processor> narrowed(const ProcessorLimits& limits) const = 0;
};

}  // namespace windlass
