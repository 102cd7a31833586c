#include "graph/conformance/trial.h"

namespace windlass::conformance {
namespace {

// Row counts on both sides of where back ends change kernels.
constexpr std::array kRowCounts{1, 3, 8, 13, 33, 70, 150};

struct Types {
  DType weights;
  DType precision;
};

void check_product(Trial& trial, Types types) {
  const Weight ragged = trial.matrix(171, 147, types.weights);
  const Weight whole = trial.matrix(320, 576, types.weights);
  const Weight bias = trial.vector(171, types.weights);
  for (const int rows : kRowCounts) {
    const Dim tokens = trial.size(Symbol::tokens, rows);
    const op::Linear scaled{.weight = ragged, .precision = types.precision, .scale = 8, .bias = bias};
    trial.check({linear(trial.floats({tokens, 576}, types.precision), whole, types.precision),
                 linear(trial.floats({tokens, 147}), ragged, types.precision, types.precision),
                 fused_linear(scaled, {trial.floats({tokens, 147})}).front()},
                types.precision);
  }
}

void check_feed_forward(Trial& trial, Types types) {
  constexpr std::int64_t kHidden = 192;
  constexpr std::int64_t kInner = 172;
  const auto projection = [&](std::int64_t rows, std::int64_t columns) {
    return op::Linear{.weight = trial.matrix(rows, columns, types.weights),
                      .precision = types.precision,
                      .bias = trial.vector(rows, types.weights)};
  };
  op::Linear gated = projection(2 * kInner, kHidden);
  gated.norm = trial.norm(NormKind::rms, kHidden, types.weights);
  gated.activation = Activation::silu;
  gated.gated = true;
  op::Linear plain = projection(kInner, kHidden);
  plain.norm = trial.norm(NormKind::layer, kHidden, types.weights);
  const op::Linear down = projection(kHidden, kInner);

  constexpr std::array kActivations{Activation::gelu, Activation::gelu_tanh, Activation::quick_gelu, Activation::none};
  for (std::size_t i = 0; i < kRowCounts.size(); ++i) {
    const Value x = trial.floats({trial.size(Symbol::tokens, kRowCounts[i]), kHidden}, DType::f32, 3);
    plain.activation = kActivations[i % kActivations.size()];
    const auto inner = [&] { return fused_linear(gated, {x}, {types.precision}).front(); };
    trial.check({fused_linear(plain, {x}).front(), inner(), fused_linear(down, {inner(), x}).front()}, types.precision);
  }
}

void check_factor(Trial& trial, Types types) {
  constexpr std::int64_t kWidth = 172;
  op::Linear product = trial.projection(trial.matrix(kWidth, 96, types.weights));
  product.activation = Activation::tanh;
  for (const int rows : {1, 9, 70, 301}) {
    const Dim tokens = trial.size(Symbol::tokens, rows);
    const auto times = [&](Shape factor, const Value& residual) {
      return fused_linear(
                 product,
                 {.x = trial.floats({tokens, 96}), .residual = residual, .factor = trial.floats(std::move(factor))})
          .front();
    };
    trial.check({times({tokens, kWidth}, {}), times({tokens, 1}, trial.floats({tokens, kWidth})),
                 times({1, kWidth}, {}), times({1, 1}, {})},
                types.precision);
  }
}

// A tower's attention block. Decoders' cached sections are checked with paged attention.
void check_sections(Trial& trial, Types types) {
  struct Heads {
    std::int64_t size;
    op::Rope rope;
  };
  for (const auto& [size, rope] :
       {Heads{80, {Pairing::rotate_half, 80, 40}}, Heads{128, {Pairing::interleaved, 64, 32}}}) {
    const op::Linear qkv{.weight = trial.matrix(5 * size, 96, types.weights),
                         .precision = types.precision,
                         .norm = trial.norm(NormKind::rms, 96, types.weights),
                         .bias = trial.vector(5 * size, types.weights),
                         .rope = rope,
                         .head_size = size,
                         .sections = {{3 * size, true}, {size, true}, {size}}};
    for (const int rows : {1, 9, 140}) {
      const Dim tokens = trial.size(Symbol::tokens, rows);
      const auto table = [&] { return trial.floats({tokens, qkv.rope->table_width}, DType::f32, 0.7F); };
      const LinearOperands operands{.x = trial.floats({tokens, 96}), .angles = Angles{table(), table()}};
      trial.check(fused_linear(qkv, operands, {types.precision, DType::f32, types.precision}), types.precision);
    }
  }
}

// A sum of 300,000 must be finite, except in f16 with no scale, where it must not be.
void check_large_sums(Trial& trial, Types types) {
  const Weight weight = Weight::from_values("large", 40, 100, {types.weights}, std::vector<float>(4000, 30));
  for (const int rows : {1, 70}) {
    const Dim tokens = trial.size(Symbol::tokens, rows);
    const Value x = trial.floats({tokens, 100}) + scalar(100);
    trial.check({linear(x, weight, types.precision),
                 fused_linear({.weight = weight, .precision = types.precision, .scale = 8}, {x}).front()},
                types.precision);
  }
}

// A step that only prefills has no logit rows.
void check_no_rows(Trial& trial, Types types) {
  const Value x = trial.floats({trial.size(Symbol::tokens, 4), 64});
  const Value none = trial.integers({trial.size(Symbol::rows, 0)}, std::vector<std::int32_t>{});
  trial.check({negate(x), linear(gather(x, none, 0), trial.matrix(48, 64, types.weights), types.precision)});
}

}  // namespace

void add_linear_checks(Checks& checks) {
  const std::array<std::pair<const char*, void (*)(Trial&, Types)>, 6> bodies{
      {{"linear/product", check_product},
       {"linear/feed_forward", check_feed_forward},
       {"linear/factor", check_factor},
       {"linear/sections", check_sections},
       {"linear/large_sums", check_large_sums},
       {"linear/no_rows", check_no_rows}}};
  for (const auto& [name, body] : bodies) {
    for (const DType type : kFloatTypes) {
      checks.push_back(
          {named(name, type), [body, type](Trial& trial) { body(trial, {type, precision_on(trial.tested(), type)}); }});
    }
  }
}

}  // namespace windlass::conformance
