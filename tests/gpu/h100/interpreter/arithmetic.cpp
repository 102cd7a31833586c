// Instructions in which each lane computes one value of one type.
#include <cmath>
#include <limits>

#include "tests/gpu/h100/interpreter/machine.h"

namespace ptx {
namespace {

// `compute` takes the bits of up to three sources.
template <class Compute>
Action of_bits(const Statement& s, Compute compute) {
  const auto source = [&](std::size_t i) { return s.at(std::min(i, s.operands.size() - 1)); };
  return [=, d = s.at(0), a = source(1), b = source(2), c = source(3)](Warp& warp, Mask lanes) {
    Lanes* r = warp.registers.data();
    for_lanes(lanes, [&](int i) { r[d][i] = to_bits(compute(r[a][i], r[b][i], r[c][i])); });
  };
}

template <class T, class Compute>
Action of(const Statement& s, Compute compute) {
  return of_bits(s, [=](std::uint64_t a, std::uint64_t b, std::uint64_t c) {
    return compute(from_bits<T>(a), from_bits<T>(b), from_bits<T>(c));
  });
}

template <class T>
Action comparison(const Statement& s) {
  // Which of less, equal, greater and unordered make it true.
  static const std::map<std::string, int> kOutcomes{
      {"lt", 1},  {"eq", 2},  {"le", 3},   {"gt", 4},   {"ne", 5},   {"ge", 6},   {"num", 7},
      {"nan", 8}, {"ltu", 9}, {"equ", 10}, {"leu", 11}, {"gtu", 12}, {"neu", 13}, {"geu", 14}};
  return of<T>(s, [outcomes = kOutcomes.at(s.parts[1])](T a, T b, T) {
    return (outcomes & (a < b ? 1 : a == b ? 2 : a > b ? 4 : 8)) != 0;
  });
}

// Sums, products and logic are done in 64 bits, of which readers take those of their type.
template <class T>
Action on_integers(const Statement& s) {
  using U = std::uint64_t;
  using Wide = std::conditional_t<std::is_signed_v<T>, __int128, unsigned __int128>;
  constexpr U kBits = 8 * sizeof(T);
  const std::string& name = s.name();
  if (name == "setp") return comparison<T>(s);
  if (name == "mul" || name == "mad") {
    return of_bits(s, [shift = s.has("hi") ? kBits : 0, adds = name == "mad"](U a, U b, U c) {
      return static_cast<U>(Wide{from_bits<T>(a)} * from_bits<T>(b) >> shift) + (adds ? c : 0);
    });
  }
  if (name == "div") return of<T>(s, [](T a, T b, T) { return b == 0 ? T{} : static_cast<T>(Wide{a} / b); });
  if (name == "rem") return of<T>(s, [](T a, T b, T) { return b == 0 ? T{} : static_cast<T>(Wide{a} % b); });
  if (name == "min") return of<T>(s, [](T a, T b, T) { return std::min(a, b); });
  if (name == "max") return of<T>(s, [](T a, T b, T) { return std::max(a, b); });
  if (name == "abs") return of<T>(s, [](T a, T, T) { return std::max(a, static_cast<T>(-to_bits(a))); });
  if (name == "clz") return of<std::make_unsigned_t<T>>(s, [](auto a, auto, auto) { return std::countl_zero(a); });
  if (name == "popc") return of<std::make_unsigned_t<T>>(s, [](auto a, auto, auto) { return std::popcount(a); });
  const auto count = [](U bits) { return std::min(U{from_bits<std::uint32_t>(bits)}, U{kBits}); };
  if (name == "shl") return of_bits(s, [=](U a, U b, U) { return count(b) == kBits ? 0 : a << count(b); });
  if (name == "shr") return of_bits(s, [=](U a, U b, U) { return static_cast<U>(Wide{from_bits<T>(a)} >> count(b)); });
  if (name != "bfe") return {};
  return of_bits(s, [=](U a, U first, U length) {
    const auto field = static_cast<T>(Wide{from_bits<T>(a)} >> count(first) << (kBits - count(length)));
    return static_cast<U>(Wide{field} >> (kBits - count(length)));
  });
}

Action on_floats(const Statement& s) {
  const std::string& name = s.name();
  using F = float;
  if (name == "setp") return comparison<F>(s);
  if (name == "add") return of<F>(s, [](F a, F b, F) { return a + b; });
  if (name == "sub") return of<F>(s, [](F a, F b, F) { return a - b; });
  if (name == "mul") return of<F>(s, [](F a, F b, F) { return a * b; });
  if (name == "div") return of<F>(s, [](F a, F b, F) { return a / b; });
  if (name == "fma") return of<F>(s, [](F a, F b, F c) { return std::fma(a, b, c); });
  if (name == "min") return of<F>(s, [](F a, F b, F) { return std::fmin(a, b); });
  if (name == "max") return of<F>(s, [](F a, F b, F) { return std::fmax(a, b); });
  if (name == "copysign") return of<F>(s, [](F a, F b, F) { return std::copysign(b, a); });
  static const std::map<std::string, F (*)(F)> kUnary{{"neg", [](F a) { return -a; }},
                                                      {"abs", [](F a) { return std::fabs(a); }},
                                                      {"rcp", [](F a) { return 1 / a; }},
                                                      {"sqrt", [](F a) { return std::sqrt(a); }},
                                                      {"rsqrt", [](F a) { return 1 / std::sqrt(a); }},
                                                      {"ex2", [](F a) { return std::exp2(a); }}};
  if (!kUnary.contains(name)) return {};
  return of<F>(s, [function = kUnary.at(name)](F a, F, F) { return function(a); });
}

std::uint32_t permuted(std::uint32_t a, std::uint32_t b, std::uint32_t picks) {
  std::uint32_t word = 0;
  for (int i = 0; i < 4; ++i, picks >>= 4) {
    const auto byte = static_cast<std::uint8_t>((std::uint64_t{b} << 32 | a) >> 8 * (picks & 7));
    word |= ((picks & 8) == 0 ? byte : byte >= 128 ? 255U : 0U) << 8 * i;
  }
  return word;
}

Action on_any_type(const Statement& s) {
  using U = std::uint64_t;
  using W = std::uint32_t;
  const std::string& name = s.name();
  if (name == "mov") return of_bits(s, [](U a, U, U) { return a; });
  if (name == "selp") return of_bits(s, [](U a, U b, U c) { return from_bits<bool>(c) ? a : b; });
  if (name == "and") return of_bits(s, [](U a, U b, U) { return a & b; });
  if (name == "or") return of_bits(s, [](U a, U b, U) { return a | b; });
  if (name == "xor") return of_bits(s, [](U a, U b, U) { return a ^ b; });
  if (name == "not") return of_bits(s, [](U a, U, U) { return ~a; });
  if (name == "prmt" && s.parts.size() == 2) return of<W>(s, permuted);
  if (name == "shf" && s.has("wrap")) {
    return of<W>(s, [left = s.has("l")](W a, W b, W c) { return (U{b} << 32 | a) >> (left ? 32 - c % 32 : c % 32); });
  }
  if (name == "lop3") {
    return [s](Warp& warp, Mask lanes) {
      Lanes* r = warp.registers.data();
      for_lanes(lanes, [&](int lane) {
        const auto as = [&](int operand, int bit) { return bit != 0 ? r[s.at(operand)][lane] : ~r[s.at(operand)][lane]; };
        U result = 0;
        for (int row = 0; row < 8; ++row) {
          if ((r[s.at(4)][0] >> row & 1) != 0) result |= as(1, row & 4) & as(2, row & 2) & as(3, row & 1);
        }
        r[s.at(0)][lane] = result;
      });
    };
  }
  if (s.type() == "f32") return on_floats(s);
  if (s.type().find('f') != std::string::npos) return {};
  if (name == "add") return of_bits(s, [](U a, U b, U) { return a + b; });
  if (name == "sub") return of_bits(s, [](U a, U b, U) { return a - b; });
  if (name == "neg") return of_bits(s, [](U a, U, U) { return -a; });
  return {};
}

}  // namespace

Action arithmetic_action(const Statement& s) {
  if (Action action = on_any_type(s)) return action;
  const std::string& type = s.type();
  if (type == "s16") return on_integers<std::int16_t>(s);
  if (type == "s32") return on_integers<std::int32_t>(s);
  if (type == "s64") return on_integers<std::int64_t>(s);
  if (type == "u16" || type == "b16") return on_integers<std::uint16_t>(s);
  if (type == "u32" || type == "b32") return on_integers<std::uint32_t>(s);
  if (type == "u64" || type == "b64") return on_integers<std::uint64_t>(s);
  return {};
}

}  // namespace ptx
