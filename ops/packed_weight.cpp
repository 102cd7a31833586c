#include "ops/packed_weight.h"

#include <algorithm>
#include <cstring>

namespace windlass::cpu {
namespace {

constexpr std::int64_t kDepthStep = 2;

PanelFormat format_of(const Encoding& encoding) {
  if (encoding.type == DType::bf16) return PanelFormat::bf16;
  return encoding.type == DType::f16 ? PanelFormat::f16 : PanelFormat::f32;
}

// [lanes][row_bytes] -> [words][width], for words of kBytes. A row's last word may be partial.
template <std::size_t kBytes>
void interleave(const std::byte* rows, std::int64_t lanes, std::int64_t row_bytes, std::int64_t width, std::byte* to) {
  const std::int64_t whole = row_bytes / kBytes * kBytes;
  for (std::int64_t at = 0; at < whole; at += kBytes, to += width * kBytes) {
    for (std::int64_t lane = 0; lane < lanes; ++lane) {
      std::memcpy(to + lane * kBytes, rows + lane * row_bytes + at, kBytes);
    }
  }
  for (std::int64_t lane = 0; lane < lanes && whole < row_bytes; ++lane) {
    std::memcpy(to + lane * kBytes, rows + lane * row_bytes + whole, row_bytes - whole);
  }
}

}  // namespace

PackedWeight::PackedWeight(Weight weight, int panel_width)
    : weight_(std::move(weight)),
      format_(format_of(weight_.encoding())),
      width_(panel_width),
      depth_(round_up(weight_.columns(), kDepthStep)),
      panel_bytes_(depth_ * width_ * size_of(weight_.encoding().type)) {}

void PackedWeight::pack_panel(std::int64_t index, std::vector<std::byte>& scratch) const {
  const DType type = weight_.encoding().type;
  const std::int64_t lanes = std::min(width_, weight_.rows() - index * width_);
  const std::int64_t row_bytes = weight_.columns() * size_of(type);
  scratch.resize(lanes * row_bytes);
  weight_.read_rows(index * width_, lanes, type, scratch.data());
  (type == DType::f16 ? interleave<2> : interleave<4>)(scratch.data(), lanes, row_bytes, width_, panel(index));
}

Product PackedWeight::product(std::int64_t first_panel, std::int64_t count) const {
  return {.format = format_,
          .depth = depth_,
          .panels = panel(first_panel),
          .panel_bytes = panel_bytes_,
          .panel_count = count};
}

void PackedWeight::unpack_row(std::int64_t row, float* to) const {
  const std::int64_t lane = row % width_;
  const auto* floats = reinterpret_cast<const float*>(panel(row / width_));
  const auto* halves = reinterpret_cast<const std::uint16_t*>(floats);
  for (std::int64_t i = 0; i < depth_; ++i) {
    switch (format_) {
      case PanelFormat::f32: to[i] = floats[i * width_ + lane]; break;
      case PanelFormat::f16: to[i] = from_f16(halves[i * width_ + lane]); break;
      case PanelFormat::bf16: to[i] = from_bf16(halves[(i / 2 * width_ + lane) * 2 + i % 2]); break;
    }
  }
}

}  // namespace windlass::cpu
