// Instructions that change a value's type or pack several, and arithmetic on pairs of small floats.
#include <cmath>
#include <limits>

#include "tests/gpu/h100/interpreter/machine.h"

namespace ptx {
namespace {

using U = std::uint64_t;

std::vector<float> all_values(int exponent_bits, int fraction_bits) {
  const int top = (1 << exponent_bits) - 1;
  std::vector<float> values(std::size_t{2} << (exponent_bits + fraction_bits));
  for (int bits = 0; bits < std::ssize(values) / 2; ++bits) {
    const int exponent = bits >> fraction_bits;
    const int fraction = bits - (exponent << fraction_bits);
    float value = std::ldexp(static_cast<float>(fraction + (exponent > 0 ? 1 << fraction_bits : 0)),
                             std::max(exponent, 1) - top / 2 - fraction_bits);
    const bool is_e4m3 = exponent_bits == 4;  // which has no infinity, and one NaN
    if (exponent == top && (!is_e4m3 || fraction == 7)) value = fraction == 0 ? INFINITY : NAN;
    values[bits] = value;
    values[bits + values.size() / 2] = -value;
  }
  return values;
}

bool is_integer(const std::string& type) { return type[0] == 's' || type[0] == 'u'; }
int bits_of(const std::string& type) { return std::stoi(type.substr(1)); }

U extended(U value, int bits, bool is_signed) {
  value <<= 64 - bits;
  return is_signed ? static_cast<std::int64_t>(value) >> (64 - bits) : value >> (64 - bits);
}

template <class Convert>
Action converting(const Statement& s, Convert convert) {
  return [=, d = s.at(0), a = s.at(1), b = s.at(s.operands.size() - 1)](Warp& warp, Mask lanes) {
    Lanes* r = warp.registers.data();
    for_lanes(lanes, [&](int i) { r[d][i] = to_bits(convert(r[a][i], r[b][i])); });
  };
}

Action from_integer(const Statement& s, const std::string& to) {
  const auto read = [bits = bits_of(s.type()), is_signed = s.type()[0] == 's'](U a) {
    return extended(a, bits, is_signed);
  };
  if (is_integer(to)) {
    return converting(s, [=, bits = bits_of(to), sign = to[0] == 's'](U a, U) { return extended(read(a), bits, sign); });
  }
  if (s.type()[0] == 'u') return converting(s, [=](U a, U) { return static_cast<float>(read(a)); });
  return converting(s, [=](U a, U) { return static_cast<float>(static_cast<std::int64_t>(read(a))); });
}

Action from_float(const Statement& s, const std::string& to) {
  if (!is_integer(to) && to != "f32") {
    const SmallFloat type(to);
    if (!to.ends_with("x2")) return converting(s, [=](U a, U) { return type.narrow(from_bits<float>(a)); });
    return converting(s, [=](U a, U b) {
      return type.narrow(from_bits<float>(a)) << (1 + type.exponent_bits + type.fraction_bits) |
             type.narrow(from_bits<float>(b));
    });
  }
  const auto rounded = [mode = s.parts[1][1]](U a) {
    const double x = from_bits<float>(a);
    return mode == 'z' ? std::trunc(x) : mode == 'm' ? std::floor(x) : mode == 'p' ? std::ceil(x) : std::nearbyint(x);
  };
  if (to == "f32") return converting(s, [=](U a, U) { return static_cast<float>(rounded(a)); });
  const double end = std::ldexp(1.0, bits_of(to) - (to[0] == 's' ? 1 : 0));
  return converting(s, [=, least = to[0] == 's' ? -end : 0](U a, U) {
    const double x = std::isnan(rounded(a)) ? 0 : std::clamp(rounded(a), least, std::nextafter(end, 0.0));
    return x < 0 ? static_cast<U>(static_cast<std::int64_t>(x)) : static_cast<U>(x);
  });
}

Action packing(const Statement& s) {
  const bool packs = s.operands[1].registers.size() > 1;
  const std::vector<int> pieces = s.operands[packs ? 1 : 0].registers;
  return [=, whole = s.at(packs ? 0 : 1), bits = bits_of(s.type()) / static_cast<int>(pieces.size())](Warp& warp,
                                                                                                     Mask lanes) {
    Lanes* r = warp.registers.data();
    for_lanes(lanes, [&](int lane) {
      U value = packs ? 0 : r[whole][lane];
      for (int shift = 0; const int piece : pieces) {
        if (packs) value |= extended(r[piece][lane], bits, false) << shift;
        if (!packs) r[piece][lane] = value >> shift;
        shift += bits;
      }
      if (packs) r[whole][lane] = value;
    });
  };
}

Action fma_of_pairs(const Statement& s) {
  return [type = SmallFloat(s.type()), d = s.at(0), a = s.at(1), b = s.at(2), c = s.at(3)](Warp& warp, Mask lanes) {
    Lanes* r = warp.registers.data();
    for_lanes(lanes, [&](int i) {
      const auto half = [&](int shift) {
        const double product = double{type.widen(r[a][i] >> shift)} * type.widen(r[b][i] >> shift);
        return type.narrow(product + type.widen(r[c][i] >> shift)) << shift;
      };
      r[d][i] = half(0) | half(16);
    });
  };
}

}  // namespace

SmallFloat::SmallFloat(std::string_view name)
    : exponent_bits(name.starts_with("bf16") ? 8 : name.starts_with("f16") ? 5 : 4),
      fraction_bits(exponent_bits == 4 ? 3 : 15 - exponent_bits) {
  static std::map<int, std::vector<float>> tables;
  if (!tables.contains(exponent_bits)) tables[exponent_bits] = all_values(exponent_bits, fraction_bits);
  values = &tables[exponent_bits];
}

// To nearest, ties to even. E4M3 saturates.
U SmallFloat::narrow(double value) const {
  const U sign = values->size() / 2;
  if (std::isnan(value)) return sign - 1;
  const int least = 2 - (1 << (exponent_bits - 1));
  const double size = std::min(std::fabs(value), 0x1p200);
  const int exponent = std::max(std::ilogb(size), least);
  const U bits = (static_cast<U>(exponent - least) << fraction_bits) +
                 static_cast<U>(std::nearbyint(std::ldexp(size, fraction_bits - exponent)));
  return std::min(bits, exponent_bits == 4 ? sign - 2 : sign - (U{1} << fraction_bits)) | (std::signbit(value) ? sign : 0);
}

Action conversion_action(const Statement& s) {
  if (s.name() == "mov" && s.operands[0].registers.size() + s.operands[1].registers.size() > 2) return packing(s);
  if (s.name() == "fma" && s.type().ends_with("x2")) return fma_of_pairs(s);
  if (s.name() != "cvt") return {};
  const std::string& to = s.parts[s.parts.size() - 2];
  if (is_integer(s.type())) return from_integer(s, to);
  if (s.type() == "f32") return from_float(s, to);
  if (to != "f32") return {};
  return converting(s, [type = SmallFloat(s.type())](U a, U) { return type.widen(a); });
}

}  // namespace ptx
