// Linears and embeddings over coded weights.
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
}

}  // namespace windlass::conformance
