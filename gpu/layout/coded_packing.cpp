#include "gpu/layout/coded_packing.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "gpu/layout/weight_packing.h"

namespace windlass::gpu {
namespace {

constexpr int kSlabRows = 16;
constexpr int kStepColumns = 16;
constexpr int kSteps = kTileColumns / kStepColumns;

// A word for each of the four lanes that share a row.
using Words = std::uint32_t __attribute__((vector_size(16)));
using StepCodes = std::uint8_t __attribute__((vector_size(kStepColumns)));

// A tile's rows in the coding of its blocks. Padding has a scale of 0.
class TileRows {
 public:
  TileRows(const Weight& weight, const BlockCoding& coding, std::span<const std::int64_t> source_rows)
      : coding_(coding),
        columns_(round_up(weight.columns(), kTileColumns)),
        groups_(columns_ / kTileColumns * coding.groups),
        codes_(kTileRows * columns_),
        scales_(kTileRows * groups_),
        zeros_(scales_.size(), coding.zeros == Zeros::fractional ? to_f16(BlockCoding::kFractionalPivot) : 0) {
    // Each run of adjacent rows is read at once, since checkpoints store codes column by column.
    std::vector<std::int64_t> wanted(source_rows.begin(), source_rows.end());
    std::erase(wanted, -1);
    std::ranges::sort(wanted);
    for (auto first = wanted.begin(), end = first; first != wanted.end(); first = end) {
      while (end != wanted.end() && *end - *first == end - first) ++end;
      std::int64_t begin = *first;
      for (const Weight& piece : weight.slice_rows(begin, end - first).pieces()) {
        const CodedRows run = piece.read_codes(0, piece.rows());
        for (std::int64_t row = 0; row < kTileRows; ++row) {
          const std::int64_t within = source_rows[row] - begin;
          if (within >= 0 && within < piece.rows()) take_row(run, within, row);
        }
        begin += piece.rows();
      }
    }
  }

  // Lane t has columns 2t, 2t + 8, 2t + 1 and 2t + 9 of the step, a byte each.
  Words step(int row, std::int64_t index) const {
    StepCodes codes;
    std::memcpy(&codes, &codes_[row * columns_ + index * kStepColumns], sizeof codes);
    return std::bit_cast<Words>(
        __builtin_shufflevector(codes, codes, 0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15));
  }
  std::uint16_t scale(int row, std::int64_t group) const { return scales_[row * groups_ + group]; }
  std::uint16_t zero(int row, std::int64_t group) const { return zeros_[row * groups_ + group]; }

 private:
  void take_row(const CodedRows& from, std::int64_t within, std::int64_t row) {
    const BlockCoding own = block_coding_of(from.coding);
    const bool widens = own.bits != coding_.bits || own.levels != coding_.levels || own.zeros != coding_.zeros;
    const std::int64_t first = within * from.groups;
    const std::int64_t length = std::min(columns_, from.groups * from.group);
    std::uint8_t* codes = &codes_[row * columns_];
    std::memcpy(codes, &from.codes[first * from.group], length);
    if (widens) widen(from, first, {codes, static_cast<std::size_t>(length)});

    const int group_columns = args::kTileWidth / coding_.groups;
    for (int column = 0, group = 0; column < length; column += group_columns, ++group) {
      const std::int64_t index = first + column / static_cast<int>(from.group);
      scales_[row * groups_ + group] = from.scales[index];
      if (own.zeros == Zeros::fractional) zeros_[row * groups_ + group] = from.fractional_zeros[index];
      if (coding_.zeros == Zeros::whole) zeros_[row * groups_ + group] = from.zeros[index];
    }
  }

  void widen(const CodedRows& from, std::int64_t first_group, std::span<std::uint8_t> codes) const {
    std::array<std::uint8_t, 256> wider{};
    for (int code = 0; code < 1 << from.coding.bits; ++code) wider[code] = widened_code(from.coding, code, coding_);
    for (std::uint8_t& code : codes) code = wider[code];
    if (from.coding.zeros != Zeros::whole) return;
    for (std::int64_t i = 0; i < std::ssize(codes); ++i) codes[i] -= from.zeros[first_group + i / from.group];
  }

  BlockCoding coding_;
  std::int64_t columns_;
  std::int64_t groups_;
  std::vector<std::uint8_t> codes_;
  std::vector<std::uint16_t> scales_;
  std::vector<std::uint16_t> zeros_;
};

template <class T>
void put(std::byte* array, std::size_t index, T value) {
  std::memcpy(array + index * sizeof value, &value, sizeof value);
}

// Each takes `row` and the row 8 below, in the block that is `nth` in their tile.
void pack_codes(const TileRows& rows, const BlockCoding& coding, int row, std::int64_t nth, std::byte* block) {
  const int high_bits = coding.bits - 4;
  std::array<Words, 8> words{};
  for (int step = 0; step < kSteps; ++step) {
    for (int lower = 0; lower < 2; ++lower) {
      const Words codes = rows.step(row + 8 * lower, nth * kSteps + step);
      if (coding.bits == 8) {
        words[kSteps * lower + step] = coding.levels == Levels::fp8 ? codes : codes ^ 0x80808080U;
        continue;
      }
      words[step] |= (codes & 0x0f0f0f0fU) << 4 * lower;
      const int place = (2 * step + lower) * high_bits;
      words[kSteps + place / 8] |= (codes >> 4 & 0x03030303U) << place % 8;
    }
  }
  for (int i = 0; i < coding.bits; ++i) put(block, (row / kSlabRows * coding.bits + i) * 8 + row % 8, words[i]);
}

void pack_scales(const TileRows& rows, const BlockCoding& coding, int row, std::int64_t nth, std::byte* block) {
  std::byte* scales = block + coding.code_bytes();
  std::byte* zeros = scales + coding.scale_bytes();
  for (int i = 0; i < coding.groups; ++i) {
    const std::int64_t group = nth * coding.groups + i;
    const int place = (row / kSlabRows * 8 + row % 8) * coding.groups + i;
    const std::array both{rows.zero(row, group), rows.zero(row + 8, group)};
    put(scales, place, std::array{rows.scale(row, group), rows.scale(row + 8, group)});
    if (coding.zeros == Zeros::fractional) put(zeros, place, both);
    if (coding.zeros == Zeros::whole) put(zeros, place, static_cast<std::uint16_t>(both[0] | both[1] << 8));
  }
}

}  // namespace

void pack_coded_blocks(const Weight& weight, std::span<const std::int64_t> source_rows, std::byte* to) {
  const BlockCoding coding = block_coding_of(weight).value();
  const int block_bytes = coding.block_bytes();
  const TileRows rows(weight, coding, source_rows);
  for (std::int64_t nth = 0; nth < ceil_div(weight.columns(), kTileColumns); ++nth, to += block_bytes) {
    for (int row = 0; row < kTileRows; ++row) {
      if (row % kSlabRows >= 8) continue;
      pack_codes(rows, coding, row, nth, to);
      pack_scales(rows, coding, row, nth, to);
    }
  }
}

}  // namespace windlass::gpu
