// Where RoPE places each token. A token's position is not its index in the sequence, nor its cache slot.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "model_runner/media.h"

namespace windlass {

// [axes, total_tokens]: all of a step's tokens along the first axis, then all along the next.
class PositionIds {
 public:
  explicit PositionIds(int axes) : axes_(axes) {}

  int axes() const { return axes_; }
  int tokens() const { return tokens_; }
  // Leaves the values unspecified.
  void resize(int tokens);

  std::span<std::int32_t> axis(int index) { return std::span(ids_).subspan(std::size_t{1} * index * tokens_, tokens_); }
  Bytes bytes() const { return std::as_bytes(std::span(ids_)); }

 private:
  int axes_;
  int tokens_ = 0;
  std::vector<std::int32_t> ids_;
};

// The positions of one prompt, and of whatever is generated after it.
class SequencePositions {
 public:
  SequencePositions() = default;
  // With one axis, media tokens count as text. With three (time, height, width), they lie on their grid, and text
  // resumes one past the largest position so far.
  SequencePositions(int axes, std::span<const MediaSpan> media);

  // Writes the positions of the sequence's tokens [first, first + count) from column `column` on.
  void write(int first, int count, PositionIds& ids, int column) const;

 private:
  struct PlacedGrid {
    MediaGrid grid;
    int begin = 0;   // its first token
    int end = 0;     // the token after it
    int origin = 0;  // the position of `begin`
    int resume = 0;  // the position of `end`
  };
  std::vector<PlacedGrid> grids_;
};

}  // namespace windlass
