#include "ops/packed_weight.h"

#include <algorithm>
#include <cstring>

namespace windlass::cpu {
namespace {

constexpr std::int64_t kDepthStep = 2;

PanelFormat format_of(const Encoding& encoding) {
  if (encoding.is_coded()) return PanelFormat::coded;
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

constexpr int kSteps = kQuantisedGroup / 4;
using Steps = std::array<std::uint32_t, kSteps>;

// One block of one lane, whose words are `stride` apart. There are as many as a code has bits.
template <int kBits>
void pack_block(const std::uint8_t* codes, std::uint32_t* to, std::int64_t stride) {
  Steps steps;
  std::memcpy(steps.data(), codes, sizeof steps);
#pragma GCC unroll 8
  for (int word = 0; word < kBits; ++word) {
    std::uint32_t packed = 0;
#pragma GCC unroll 8
    for (int step = 0; step < kSteps; ++step) {
      const auto [shift, mask] = CodeBits(kBits, step, word);
      packed |= (steps[step] & mask) << shift;
    }
    to[word * stride] = packed;
  }
}

template <int kBits>
void unpack_block(const std::uint32_t* from, std::int64_t stride, std::uint8_t* codes) {
  Steps steps{};
#pragma GCC unroll 8
  for (int word = 0; word < kBits; ++word) {
#pragma GCC unroll 8
    for (int step = 0; step < kSteps; ++step) {
      const auto [shift, mask] = CodeBits(kBits, step, word);
      steps[step] |= from[word * stride] >> shift & mask;
    }
  }
  std::memcpy(codes, steps.data(), sizeof steps);
}

// Calls visit(bits), with a constant.
template <class Visit>
void with_bits(int bits, Visit visit) {
  if (bits == 4) return visit(std::integral_constant<int, 4>{});
  if (bits == 5) return visit(std::integral_constant<int, 5>{});
  if (bits == 6) return visit(std::integral_constant<int, 6>{});
  visit(std::integral_constant<int, 8>{});
}

}  // namespace

PackedWeight::PackedWeight(Weight weight, int panel_width)
    : weight_(std::move(weight)),
      format_(format_of(weight_.encoding())),
      coding_(weight_.encoding().coding.value_or(Coding{})),
      width_(panel_width),
      depth_(round_up(weight_.columns(), format_ == PanelFormat::coded ? coding_.span() : kDepthStep)),
      panel_bytes_(width_ * weight_.encoding().row_bytes(depth_)) {
  for (std::size_t code = 0; coding_.has_table() && code < table_.size(); ++code)
    table_[code] = table_of(coding_.levels)[code] + middle_byte(coding_);
}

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

PackedWeight::CodedLane PackedWeight::locate(std::int64_t row, std::int64_t column) const {
  const std::int64_t lane = row % width_;
  std::byte* header = panel(row / width_) + column / coding_.span() * width_ * coding_.span_bytes();
  auto* scales = reinterpret_cast<std::uint16_t*>(header);
  std::uint16_t* zeros = scales + coding_.span() / coding_.group * width_;
  return {scales + lane, reinterpret_cast<std::uint8_t*>(zeros) + lane, zeros + lane,
          reinterpret_cast<std::uint32_t*>(header + coding_.header_bytes() * width_) + lane};
}

void PackedWeight::pack_codes(std::int64_t first, std::int64_t count) const {
  const CodedRows coded = weight_.read_codes(first, count);
  const int halves = coding_.span() / coding_.group;
  const std::int64_t span_words = width_ * coding_.span_bytes() / 4;
  for (std::int64_t row = 0, index = 0; row < count; ++row) {
    const CodedLane lane = locate(first + row, 0);
    for (std::int64_t column = 0, at = 0; column < depth_; column += coding_.span(), at += span_words) {
      for (int half = 0; half < halves; ++half, ++index) {
        lane.scales[2 * at + half * width_] = coded.scales[index];
        if (coding_.zeros == Zeros::whole) lane.zero[4 * at] = coded.zeros[index];
        if (coding_.zeros == Zeros::fractional)
          lane.fractional_zeros[2 * at + half * width_] = coded.fractional_zeros[index];
      }
      for (int block = 0; block < coding_.span() / kQuantisedGroup; ++block) {
        with_bits(coding_.bits, [&](auto bits) {
          pack_block<bits()>(&coded.codes[row * depth_ + column + block * kQuantisedGroup],
                             lane.words + at + block * bits() * width_, width_);
        });
      }
    }
  }
}

void PackedWeight::unpack_codes(std::int64_t row, float* to) const {
  CodedRows coded(1, depth_, coding_);
  for (std::int64_t column = 0, index = 0; column < depth_; column += coding_.span()) {
    const CodedLane lane = locate(row, column);
    for (int half = 0; half < coding_.span() / coding_.group; ++half, ++index) {
      coded.scales[index] = lane.scales[half * width_];
      if (coding_.zeros == Zeros::whole) coded.zeros[index] = *lane.zero;
      if (coding_.zeros == Zeros::fractional) coded.fractional_zeros[index] = lane.fractional_zeros[half * width_];
    }
    for (int block = 0; block < coding_.span() / kQuantisedGroup; ++block) {
      with_bits(coding_.bits, [&](auto bits) {
        unpack_block<bits()>(lane.words + block * bits() * width_, width_,
                             &coded.codes[column + block * kQuantisedGroup]);
      });
    }
  }
  coded.decode_row(0, to);
}

Product PackedWeight::product(std::int64_t first_panel, std::int64_t count) const {
  return {.format = format_,
          .depth = depth_,
          .coding = coding_,
          .table = table_.data(),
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
