#include "ops/packed_weight.h"

#include <algorithm>
#include <cstring>

namespace windlass::cpu {
namespace {

constexpr std::int64_t kDepthStep = 2;

PanelFormat format_of(const Encoding& encoding) {
  if (encoding.is_coded()) return encoding.bits == 8 ? PanelFormat::q8 : PanelFormat::q4;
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
      depth_(round_up(weight_.columns(), weight_.encoding().is_coded() ? weight_.encoding().group : kDepthStep)),
      panel_bytes_(width_ * weight_.encoding().row_bytes(depth_)) {}

void PackedWeight::pack_batch(std::int64_t index, std::vector<std::byte>& scratch) const {
  const std::int64_t first = index * batch_rows();
  const std::int64_t lanes = std::min(batch_rows(), weight_.rows() - first);
  if (weight_.encoding().is_coded()) return pack_codes(first, lanes);
  const DType type = weight_.encoding().type;
  const std::int64_t row_bytes = weight_.columns() * size_of(type);
  scratch.resize(lanes * row_bytes);
  weight_.read_rows(first, lanes, type, scratch.data());
  (type == DType::f16 ? interleave<2> : interleave<4>)(scratch.data(), lanes, row_bytes, width_, panel(index));
}

PackedWeight::CodedLane PackedWeight::locate(std::int64_t row, std::int64_t group) const {
  const Encoding& encoding = weight_.encoding();
  const std::int64_t lane = row % width_;
  auto* scales = reinterpret_cast<std::uint16_t*>(panel(row / width_) + group * width_ * encoding.row_bytes(1));
  auto* zeros = reinterpret_cast<std::uint8_t*>(scales + width_);
  auto* words = reinterpret_cast<std::uint32_t*>(zeros + (encoding.bits == 4 ? width_ : 0));
  return {scales + lane, encoding.bits == 4 ? zeros + lane : nullptr, words + lane};
}

void PackedWeight::pack_codes(std::int64_t first, std::int64_t count) const {
  const CodedRows coded = weight_.read_codes(first, count);
  const std::int64_t codes_in_word = 32 / weight_.encoding().bits;
  const std::int64_t words = coded.group / codes_in_word;
  for (std::int64_t row = 0, index = 0; row < count; ++row) {
    for (std::int64_t group = 0; group < coded.groups; ++group, ++index) {
      const CodedLane lane = locate(first + row, group);
      *lane.scale = coded.scales[index];
      if (lane.zero != nullptr) *lane.zero = coded.zeros[index];
      const std::uint8_t* codes = &coded.codes[index * coded.group];
      for (std::int64_t word = 0; word < words; ++word, codes += codes_in_word) {
        std::uint32_t low = 0;
        std::uint32_t high = 0;
        std::memcpy(&low, codes, sizeof low);
        if (lane.zero != nullptr) std::memcpy(&high, codes + sizeof low, sizeof high);
        lane.words[word * width_] = low | high << 4;
      }
    }
  }
}

void PackedWeight::unpack_codes(std::int64_t row, float* to) const {
  const int bits = weight_.encoding().bits;
  const int group = weight_.encoding().group;
  for (std::int64_t first = 0; first < depth_; first += group) {
    const CodedLane lane = locate(row, first / group);
    const float scale = from_f16(*lane.scale);
    const int zero = lane.zero != nullptr ? *lane.zero : kZeroAt8Bits;
    for (int i = 0; i < group; ++i) {
      const std::uint32_t shifted = lane.words[i * bits / 32 * width_] >> (i % 4 * 8 + (bits == 4 ? i & 4 : 0));
      to[first + i] = scale * static_cast<float>(static_cast<int>(shifted & ((1U << bits) - 1)) - zero);
    }
  }
}

Product PackedWeight::product(std::int64_t first_panel, std::int64_t count) const {
  return {.format = format_,
          .depth = depth_,
          .group = weight_.encoding().group,
          .panels = panel(first_panel),
          .panel_bytes = panel_bytes_,
          .panel_count = count};
}

void PackedWeight::unpack_row(std::int64_t row, float* to) const {
  if (weight_.encoding().is_coded()) return unpack_codes(row, to);
  const std::int64_t lane = row % width_;
  const auto* floats = reinterpret_cast<const float*>(panel(row / width_));
  const auto* halves = reinterpret_cast<const std::uint16_t*>(floats);
  for (std::int64_t i = 0; i < depth_; ++i) {
    switch (format_) {
      case PanelFormat::f32: to[i] = floats[i * width_ + lane]; break;
      case PanelFormat::f16: to[i] = from_f16(halves[i * width_ + lane]); break;
      default: to[i] = from_bf16(halves[(i / 2 * width_ + lane) * 2 + i % 2]); break;
    }
  }
}

}  // namespace windlass::cpu
