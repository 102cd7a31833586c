// Instructions that a warp's lanes do together: shuffles, barriers and matrix products.
#include <cmath>

#include "tests/gpu/h100/interpreter/machine.h"

namespace ptx {
namespace {

using U = std::uint64_t;
constexpr int kMostDepth = 32;
using Row = std::array<float, kMostDepth>;  // of either operand, along the summed axis

Action shuffle(const Statement& s) {
  return [d = s.at(0), a = s.at(1), b = s.at(2), is_xor = s.has("bfly")](Warp& warp, Mask lanes) {
    const Lanes before = warp.registers[a];
    for_lanes(lanes, [&](int lane) {
      const U from = ((is_xor ? lane : 0) ^ warp.registers[b][lane]) % 32;
      if ((lanes >> from & 1) == 0) throw std::runtime_error("a shuffle from a lane that has left");
      warp.registers[d][lane] = before[from];
    });
  };
}

// A block of 8 by 8 as a fragment holds it: lane l has row l / 4, and columns 2 * (l % 4) and the next.
Lanes transposed(const Lanes& block) {
  Lanes result{};
  for (int i = 0; i < 64; ++i) result[i / 2] |= (block[i % 8 * 4 + i / 16] >> i / 8 % 2 * 16 & 0xffff) << i % 2 * 16;
  return result;
}

Action load_matrices(const Statement& s) {
  return [s, transposes = s.has("trans")](Warp& warp, Mask) {
    const Lanes addresses = warp.registers[s.at(1)];
    for (int first = 0; const int index : s.operands[0].registers) {
      Lanes block{};
      for (int lane = 0; lane < 32; ++lane) {
        const std::byte* row = shared_at(*warp.group, addresses[first + lane / 4] + s.operands[1].offset, 16, 16);
        std::memcpy(&block[lane], row + lane % 4 * 4, 4);
      }
      warp.registers[index] = transposes ? transposed(block) : block;
      first += 8;
    }
  };
}

// Registers go down through `rows`, and then across.
void read_fragments(const Warp& warp, const Operand& operand, SmallFloat type, std::span<Row> rows) {
  const std::size_t down = rows.size() / 8;
  for (std::size_t i = 0; i < operand.registers.size(); ++i) {
    for (int element = 0; element < 64; ++element) {
      const U pair = warp.registers[operand.registers[i]][element / 2];
      rows[i % down * 8 + element / 8][i / down * 8 + element % 8] = type.widen(pair >> element % 2 * 16);
    }
  }
}

float add_products_exactly(float start, const Row& left, const Row& right) {
  std::array<double, 4> sums{start};
  for (int k = 0; k < 16; k += 4) {
    for (int j = 0; j < 4; ++j) sums[j] += double{left[k + j]} * right[k + j];
  }
  return static_cast<float>(sums[0] + sums[1] + sums[2] + sums[3]);
}

// FP8 tensor cores cut every term 13 bits below the largest exponent, and then the sum to 13 bits.
float add_products_as_fp8_cores(float start, const Row& left, const Row& right) {
  constexpr int kFractionBits = 13;
  const auto power_of_two = [](float x) { return std::bit_cast<float>(std::bit_cast<std::uint32_t>(x) & 0x7f800000); };
  const auto fp8_power = [&](float x) { return x == 0 ? 0 : std::max(power_of_two(x), 0x1p-6F); };
  float largest = power_of_two(start);
  for (int k = 0; k < kMostDepth; ++k) largest = std::max(largest, fp8_power(left[k]) * fp8_power(right[k]));
  if (largest == 0) return 0;
  const float last_place = largest / (1 << kFractionBits);
  float sum = std::trunc(start / last_place);
  for (int k = 0; k < kMostDepth; ++k) sum += std::trunc(left[k] * right[k] / last_place);
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(sum * last_place) & ~0U << (23 - kFractionBits));
}

void multiply(Warp& warp, const Operand& d, const Operand* c, std::span<const Row> a, std::span<const Row> b,
              bool is_fp8) {
  for (std::size_t i = 0; i < d.registers.size(); ++i) {
    for (int lane = 0; lane < 32; ++lane) {
      const Row& left = a[lane / 4 + i / 2 % 2 * 8];
      const Row& right = b[i / 4 * 8 + lane % 4 * 2 + i % 2];
      const float start = c == nullptr ? 0 : from_bits<float>(warp.registers[c->registers[i]][lane]);
      warp.registers[d.registers[i]][lane] =
          to_bits(is_fp8 ? add_products_as_fp8_cores(start, left, right) : add_products_exactly(start, left, right));
    }
  }
}

Action mma(const Statement& s) {
  if (!s.has("m16n8k16")) return {};
  return [s, type = SmallFloat(s.parts[s.parts.size() - 2])](Warp& warp, Mask) {
    std::array<Row, 16> a;
    std::array<Row, 8> b;
    read_fragments(warp, s.operands[1], type, a);
    read_fragments(warp, s.operands[2], type, b);
    multiply(warp, s.operands[0], &s.operands[3], a, b, false);
  };
}

// An operand in local memory, from row `first` on. A transposed one has no swizzle.
void read_described(Group& group, U descriptor, bool is_transposed, SmallFloat type, U first, std::span<Row> rows) {
  const U start = (descriptor & 0x3fff) << 4;
  const U along = (descriptor >> 16 & 0x3fff) << 4;
  const U across = (descriptor >> 32 & 0x3fff) << 4;
  const U row_bytes = descriptor >> 62 == 0 ? 16 : 256 >> (descriptor >> 62);
  const U size = type.exponent_bits == 4 ? 1 : 2;
  for (U row = first; row < first + rows.size(); ++row) {
    for (U k = 0; k < 32 / size; ++k) {
      U at = start + row / 8 * across;
      at += is_transposed ? k / 8 * along + k % 8 * 16 + row % 8 * 2
                          : row % 8 * row_bytes + (k * size >= row_bytes ? along + k * size - 16 : k * size);
      std::uint16_t bits = 0;
      std::memcpy(&bits, shared_at(group, at ^ (at >> 3 & (row_bytes - 16)), size, 1), size);
      rows[row - first][k] = type.widen(bits);
    }
  }
}

// It is done at once, by each warp for its own rows.
Action wgmma(const Statement& s) {
  return [s, type = SmallFloat(s.type())](Warp& warp, Mask) {
    const auto value = [&](std::size_t operand) { return warp.registers[s.at(operand)][0]; };
    const bool is_fp8 = type.exponent_bits == 4;
    std::array<Row, 16> a;
    std::vector<Row> b(2 * s.operands[0].registers.size());
    if (s.operands[1].registers.size() > 1) {
      read_fragments(warp, s.operands[1], type, a);
    } else {
      read_described(*warp.group, value(1), false, type, warp.index % 4 * 16, a);
    }
    read_described(*warp.group, value(2), !is_fp8 && value(s.operands.size() - 1) == 1, type, 0, b);
    multiply(warp, s.operands[0], from_bits<bool>(value(3)) ? s.operands.data() : nullptr, a, b, is_fp8);
  };
}

}  // namespace

Action warp_action(const Statement& s) {
  const std::string& name = s.name();
  if (name == "shfl" && (s.has("bfly") || s.has("idx"))) return shuffle(s);
  if (name == "ldmatrix") return load_matrices(s);
  if (name == "mma") return mma(s);
  if (name == "wgmma" && s.has("mma_async")) return wgmma(s);
  if (name == "movmatrix")
    return [s](Warp& warp, Mask) { warp.registers[s.at(0)] = transposed(warp.registers[s.at(1)]); };
  if (name == "elect") return [s](Warp& warp, Mask) { warp.registers[s.operands[0].registers.back()] = {1}; };
  return {};
}

Action barrier_action(const Statement& s) {
  if (s.name() == "trap") return [](Warp&, Mask) { throw std::runtime_error("a trap"); };
  for (const char* without_effect : {"fence", "membar", "wgmma", "setmaxnreg", "prefetch", "createpolicy", "warp"}) {
    if (s.has(without_effect)) return [](Warp&, Mask) {};
  }
  if (s.name() != "bar") return {};
  return [s, waits = s.has("sync")](Warp& warp, Mask) {
    const auto value = [&](std::size_t operand) { return from_bits<std::uint32_t>(warp.registers[s.at(operand)][0]); };
    NamedBarrier& barrier = warp.group->barriers.at(value(0));
    if (waits) {
      warp.barrier = static_cast<int>(value(0));
      warp.round = barrier.rounds;
      warp.yields = true;
    }
    const std::uint32_t warps = s.operands.size() > 1 ? value(1) / 32 : warp.group->live_warps;
    if (++barrier.warps == warps) barrier = {0, barrier.rounds + 1};
    ++warp.group->grid->writes;
  };
}

}  // namespace ptx
