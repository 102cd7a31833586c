// Linears and embeddings over coded weights.
#include <algorithm>
#include <cmath>

#include "graph/conformance/trial.h"
#include "graph/recode.h"

namespace windlass::conformance {
namespace {

// Codes at both ends of their range, beside zeros at the other end, as a stored checkpoint may have them.
class ExtremeCodes final : public CodedSource {
 public:
  using CodedSource::CodedSource;

  void read_codes(std::int64_t first, std::int64_t count, CodedRows& to, std::int64_t place) const override {
    for (std::int64_t i = 0; i < count * to.groups; ++i) {
      const std::int64_t source = first * to.groups + i;
      const std::int64_t index = place * to.groups + i;
      to.scales[index] = to_f16(std::ldexp(1.0F, -static_cast<int>(source % 3) - 5));
      const int top = (1 << coding().bits) - (coding().levels == Levels::fp8 ? 2 : 1);
      const int zero = source % 5 == 0 ? top : static_cast<int>(source % 5) - 1;
      if (coding().zeros == Zeros::whole) to.zeros[index] = zero;
      if (coding().zeros == Zeros::fractional) to.fractional_zeros[index] = to_f16(static_cast<float>(zero) + 0.25F);
      for (std::int64_t j = 0; j < to.group; ++j) {
        const bool varied = source % 4 == 3;
        to.codes[index * to.group + j] = varied ? (source + j * j / 3) % (top + 1) : zero == top ? 0 : top;
      }
    }
  }
};

Weight random_matrix(Trial& trial, std::int64_t rows, std::int64_t columns, const Encoding& encoding) {
  return Weight::from_values("coded", rows, columns, encoding, trial.normal(rows * columns, 0, 0.1F));
}

void check_random(Trial& trial, const Encoding& encoding) {
  const DType precision = precision_on(trial.tested(), encoding.type);
  const Weight ragged = random_matrix(trial, 171, 147, encoding);
  const Weight whole = random_matrix(trial, 320, 576, encoding);
  const op::Linear scaled{.weight = ragged, .precision = precision, .scale = 8, .bias = trial.vector(171, DType::f32)};
  for (const int rows : {1, 2, 3, 8, 13, 33, 150}) {
    const Dim tokens = trial.size(Symbol::tokens, rows);
    trial.check({linear(trial.exact_activations(tokens, 576), whole, precision),
                 fused_linear(scaled, {trial.exact_activations(tokens, 147)}).front()},
                precision);
  }
}

void check_embedding(Trial& trial, const Encoding& encoding) {
  const Weight table = random_matrix(trial, 171, 147, encoding);
  const Value ids = trial.integers({trial.size(Symbol::tokens, 5)}, std::vector<std::int32_t>{170, 0, 33, 33, 95});
  trial.check({embed(table, ids)}, precision_on(trial.tested(), encoding.type));
}

// Rows of one sign, of alternating signs, and with one spike, all at full scale: any overflow in a narrow sum shows.
void check_extremes(Trial& trial, const Encoding& encoding) {
  constexpr std::int64_t kRows = 72;
  constexpr std::int64_t kColumns = 384;
  const auto pattern = [](std::int64_t count) {
    std::vector<float> values(count * kColumns);
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      const std::array<bool, 5> negative{false, true, i % 2 == 0, i % 4 < 2, i % kQuantisedGroup == 7};
      values[i] = negative[i / kColumns % negative.size()] ? -1 : 1;
    }
    return values;
  };
  const Weight weight =
      encoding.coding.value_or(coding::kQ8) == coding::kQ8
          ? Weight::from_values("extreme", kRows, kColumns, encoding, pattern(kRows))
          : Weight("extreme", kRows, kColumns, encoding, std::make_shared<ExtremeCodes>(kColumns, *encoding.coding));
  const DType precision = precision_on(trial.tested(), encoding.type);
  for (const int rows : {1, 5, 40}) {
    const std::vector<float> x = pattern(rows);
    const Value input =
        trial.data({DType::f32, {trial.size(Symbol::tokens, rows), kColumns}}, std::as_bytes(std::span(x)));
    // Rounding two equal neighbours may cost 1 part in 127.
    trial.check({linear(input, weight, precision)}, encoding.integer_products ? DType::bf16 : precision);
  }
}

// As GGUF files have them: sections, and a gate's two halves, in different encodings.
void check_mixed(Trial& trial, const Encoding& encoding) {
  const auto stack = [&](std::initializer_list<Coding> codings, std::int64_t rows) {
    std::vector<Weight> parts;
    for (const Coding& coding : codings)
      parts.push_back(random_matrix(trial, rows, 160, {encoding.type, coding, encoding.integer_products}));
    return held_by(trial.tested(), Weight::stack(parts));
  };
  op::Linear sections = trial.projection(stack({coding::kQ4Offset, coding::kQ6Halves, coding::kQ5Offset}, 40));
  sections.sections = {{40}, {40}, {40}};
  op::Linear gated = trial.projection(stack({coding::kQ5Offset, coding::kQ4Offset}, 72));
  gated.activation = Activation::silu;
  gated.gated = true;
  for (const int rows : {1, 21}) {
    const Value x = trial.exact_activations(trial.size(Symbol::tokens, rows), 160);
    std::vector<Value> outputs = fused_linear(sections, {x});
    outputs.push_back(fused_linear(gated, {x}).front());
    trial.check(outputs, gated.precision);
  }
}

void check_all(Trial& trial, const std::vector<op::Linear>& products, const Value& x) {
  std::vector<Value> outputs;
  for (const op::Linear& product : products) std::ranges::copy(fused_linear(product, {x}), std::back_inserter(outputs));
  trial.check(outputs, products.front().precision);
}

// Pairs whose joint range needs each wider kind of code.
void check_mixed_pairs(Trial& trial, const Encoding& encoding) {
  using namespace coding;
  std::vector<op::Linear> products;
  for (const auto& [first, second] : {std::pair{kQ4, kQ8},
                                      {kQ4, table(Levels::fp4, 16)},
                                      {kQ5, kQ4Offset},
                                      {table(Levels::nonlinear), kQ5Offset},
                                      {table(Levels::centred, 16), kQ4Offset},
                                      {kFp8In128, kFp8}}) {
    const std::array parts{random_matrix(trial, 40, 160, {encoding.type, first}),
                           random_matrix(trial, 56, 160, {encoding.type, second})};
    products.push_back(trial.projection(held_by(trial.tested(), Weight::stack(parts))));
    products.back().sections = {{40}, {56}};
  }
  for (const int rows : {1, 21}) {
    const Value x = trial.exact_activations(trial.size(Symbol::tokens, rows), 160);
    check_all(trial, products, x);
  }
}

// One program, which a GPU may run in one launch. The rows are an odd number of blocks of 64.
void check_every_coding(Trial& trial, const Encoding& encoding) {
  std::vector products{trial.projection(trial.matrix(144, 704, encoding.type))};
  const auto add = [&](const Coding& coding) {
    products.push_back(
        trial.projection(held_by(trial.tested(), random_matrix(trial, 144, 704, {encoding.type, coding}))));
  };
  std::ranges::for_each(coding::kAll, add);
  add(coding::kFp8In128);
  for (const int rows : {3, 21, 40, 90, 150}) {
    const Value x = trial.exact_activations(trial.size(Symbol::tokens, rows), 704);
    check_all(trial, products, x);
  }
}

// Products that FP8 tensor cores may take, with each kind of epilogue.
void check_fp8_operands(Trial& trial, const Encoding& encoding) {
  constexpr std::int64_t kHidden = 640;
  constexpr std::int64_t kDeep = 4352;
  const auto projection = [&](std::int64_t rows, std::int64_t columns) {
    return trial.projection(trial.matrix(rows, columns, encoding));
  };
  op::Linear heads = projection(384, kHidden);
  heads.bias = trial.vector(384, DType::f32);
  heads.head_size = 128;
  heads.sections = {{.width = 256, .head_norm = trial.norm(NormKind::rms, 128, encoding.type)}, {128}};
  op::Linear gated = projection(2 * 4480, 128);  // enough tiles for the widest to be chosen
  gated.activation = Activation::silu;
  gated.gated = true;
  const op::Linear deep = projection(96, kDeep);
  for (const int rows : {5, 301}) {
    const Dim tokens = trial.size(Symbol::tokens, rows);
    std::vector<Value> outputs = fused_linear(heads, {trial.fp8_activations(tokens, kHidden)});
    outputs.push_back(fused_linear(gated, {trial.fp8_activations(tokens, 128)}).front());
    outputs.push_back(
        fused_linear(deep, {trial.fp8_activations(tokens, kDeep), trial.fp8_activations(tokens, 96)}).front());
    trial.check_fp8(outputs, DType::bf16);
  }
}

// A GPU may round a norm's rows before it divides them, or after. Here each has one value in four, and so a root mean
// square that is a power of two.
void check_fp8_after_norm(Trial& trial, const Encoding& encoding) {
  constexpr std::int64_t kHidden = 640;
  constexpr int kRows = 301;
  const auto nothing = [&](std::int64_t rows) {
    return trial.projection(Weight::from_values("zeros", rows, 128, encoding, std::vector<float>(rows * 128)));
  };
  std::vector<float> gain = trial.normal(kHidden, 0, 1);
  for (float& value : gain) value = std::copysign(1.5F, value);
  op::Linear last = trial.projection(trial.matrix(256, kHidden, encoding));
  last.norm = op::Norm{NormKind::rms, 1e-5F, Weight::from_values("gain", kHidden, 1, {encoding.type}, gain), {}};
  std::vector<float> residual(kRows * kHidden);
  for (std::int64_t i = 0; i < std::ssize(residual); i += 4)
    residual[i + trial.random()() % 4] = static_cast<float>(1 << i / kHidden % 5);

  const Dim tokens = trial.size(Symbol::tokens, kRows);
  const Value inner = fused_linear(nothing(128), {trial.floats({tokens, 128})}, {last.precision}).front();
  const Value added = trial.data({DType::f32, {tokens, kHidden}}, std::as_bytes(std::span(residual)));
  trial.check(fused_linear(last, {fused_linear(nothing(kHidden), {inner, added}).front()}), DType::bf16);
}

}  // namespace

void add_quantised_checks(Checks& checks) {
  const auto add = [&](const std::string& name, void (*body)(Trial&, const Encoding&), const Encoding& encoding) {
    checks.push_back(
        {named("quantised/" + name, encoding), [=](Trial& trial) { body(trial, trial.tested().holds_as(encoding)); }});
  };
  for (const bool integers : {false, true}) {
    const DType type = integers ? DType::bf16 : DType::f32;
    for (const Coding& coding : coding::kAll) {
      add("product", check_random, {type, coding, integers});
      add("embedding", check_embedding, {type, coding, integers});
      add("extremes", check_extremes, {type, coding, integers});
    }
    add("extremes", check_extremes, {DType::f16, coding::grouped(coding::kQ4, 128), integers});
    add("mixed", check_mixed, {type, coding::kQ8, integers});
  }
  add("product", check_random, {DType::bf16, coding::kFp8In128});
  for (const DType type : kFloatTypes) add("mixed_pairs", check_mixed_pairs, {type});
  for (const DType type : {DType::bf16, DType::f16}) {
    add("every_coding", check_every_coding, {type});
    add("fp8_operands", check_fp8_operands, {type, coding::kFp8In128, true});
  }
  add("fp8_after_norm", check_fp8_after_norm, {DType::bf16, coding::kFp8In128, true});
}

}  // namespace windlass::conformance
