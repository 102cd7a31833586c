#include "graph/conformance/trial.h"

namespace windlass::conformance {
namespace {

using Indices = std::vector<std::int32_t>;

void check_arithmetic(Trial& trial, DType type) {
  const Dim tokens = trial.size(Symbol::tokens, 7);
  const Value x = trial.floats({tokens, 3, 45}, type, 4);
  const Value column = trial.floats({tokens, 1, 1}, type);
  const Value table = trial.floats({tokens, 1, 45});
  trial.check({x + trial.floats(x.shape(), type), column * x, x * table, add(table, x, type), -x, negate(x),
               x + parameter(trial.vector(45, type)), convert(x, DType::f32), convert(table, type), silu(x),
               activate(x, Activation::gelu), activate(x, Activation::gelu_tanh), activate(x, Activation::quick_gelu),
               silu(x * scalar(100, type)), activate(x, Activation::sigmoid), activate(x, Activation::tanh),
               activate(x * scalar(100, type), Activation::tanh), clamp(x, {-0.5F, 1}), clamp(x, {.high = 0.25F})});
}

void check_pixels(Trial& trial) {
  const Dim cells = trial.size(Symbol::cells, 5);
  std::vector<std::uint8_t> bytes(std::size_t{5} * 4 * 147);
  for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(trial.random()());
  const Value pixels = trial.data({DType::u8, {Dim(cells.symbol, 4), 147}}, std::as_bytes(std::span(bytes)));
  const auto row = [&] { return constant(trial.normal(147, 0, 1), {147}); };
  trial.check({pixels * row() + row(), convert(pixels, DType::f32)});
}

void check_movement(Trial& trial, DType type) {
  const Dim tokens = trial.size(Symbol::tokens, 5);
  const Value x = trial.floats({tokens, 3, 2, 20}, type);
  const Value picks = trial.integers({trial.size(Symbol::rows, 3)}, Indices{4, 0, 4});
  std::vector<Value> values{transpose(x, {2, 1, 0, 3}),
                            transpose(x, {0, 3, 2, 1}),
                            broadcast(unsqueeze(x, -1), {tokens, 3, 2, 20, 2}),
                            slice(x, -1, 1, std::numeric_limits<std::int32_t>::max(), 2),
                            slice(x, 1, 1, 3),
                            concat({x, slice(x, -1, 0, 3), x}, -1),
                            concat({x, x}, 1),
                            flatten(negate(x), 1),
                            gather(x, picks, 0),
                            gather(x, constant({0, 0, 19, 1}, {4}, DType::i32), -1)};
  for (const Value& part : split(x, -1, 2)) values.push_back(part);
  for (const Value& part : variadic_split(x, 1, {1, 2})) values.push_back(part);
  trial.check(values);
}

void check_norms(Trial& trial, DType type) {
  const Dim tokens = trial.size(Symbol::tokens, 5);
  std::vector<Value> values;
  for (const Shape& shape : {Shape{tokens, 1283}, Shape{tokens, 3, 64}}) {
    // Squares of these pass f16's range, and the mean is far from zero.
    const Value x = trial.floats(shape, type, 300) + scalar(500, type);
    const op::Norm norm = trial.norm(NormKind::layer, x.type().width(), type);
    values.push_back(rms_norm(x, norm.gain, norm.epsilon));
    values.push_back(with_type(layer_norm(x, norm.gain, norm.shift, norm.epsilon), type));
  }
  trial.check(values, type);
}

void check_embedding(Trial& trial, DType type) {
  const Weight table = trial.matrix(301, 72, type);
  const Value last_tokens = trial.integers({trial.size(Symbol::slots, 3)}, Indices{7, 300, 64});
  const Value ids = trial.integers({trial.size(Symbol::tokens, 5)}, Indices{0, -2, 299, -3, 17});
  const Value rows = embed(table, ids, last_tokens);
  trial.check({rows, embed(trial.matrix(9, 20, type), trial.integers({2}, Indices{8, 3}), {}, 2.7F)});
  const DType precision = precision_on(trial.tested(), type);
  trial.check({rows, linear(rows, table, precision)}, precision);
}

void check_embedding_cache(Trial& trial, DType type) {
  const Value table = state("embeddings", {type, {trial.size(Symbol::embeddings, 9), 50}});
  const Dim cells = trial.size(Symbol::cells, 3);
  trial.check({write_rows(trial.floats({cells, 50}), table, trial.integers({cells}, Indices{8, 0, 4}))});
  const Dim tokens = trial.size(Symbol::tokens, 5);
  const Value x = trial.floats({tokens, 50});
  const Value rows = trial.integers({tokens}, Indices{-1, 4, 8, 2, 0});
  trial.check({overlay_rows(x, table, rows, false), overlay_rows(x, table, rows, true)});
}

void check_rope_tables(Trial& trial) {
  const Dim tokens = trial.size(Symbol::tokens, 3);
  const Value positions = trial.integers({3, tokens}, Indices{0, 1, 131071, 5, 70, 900, 32000, 2, 3});
  const Angles angles = rope_tables({{1, 0.8F, 0.1F, 0.01F, 1e-4F, 1e-6F}, {0, 1, 2, 0, 1, 2}}, positions);
  const Angles scaled =
      rope_tables({{1, 0.1F}, {0, 0}, 1.2F, {0.5F, 0.01F}}, positions, trial.integers({tokens}, Indices{0, 1, 0}));
  trial.check({angles.cos, angles.sin, scaled.cos, scaled.sin});
}

void check_rope(Trial& trial, DType type) {
  const Dim tokens = trial.size(Symbol::tokens, 5);
  const std::vector<std::pair<Shape, Shape>> leading_axes{{{tokens, 3}, {tokens, 1}},
                                                          {{tokens, 3, 1}, {tokens, 1, 1}},
                                                          {{2, 3, tokens}, {2, 1, tokens}},
                                                          {{2, 3, tokens}, {tokens}}};
  std::vector<Value> values;
  for (const Pairing pairing : {Pairing::rotate_half, Pairing::interleaved}) {
    for (const auto& [head, rotated, width] : {std::array{80, 80, 40}, {64, 64, 64}, {128, 64, 32}, {20, 12, 12}}) {
      for (auto [x, table] : leading_axes) {
        x.emplace_back(head);
        table.emplace_back(width);
        const DType table_type = width == rotated ? type : DType::f32;
        values.push_back(fused_rope({pairing, rotated, width}, trial.floats(x, type), trial.floats(table, table_type),
                                    trial.floats(table, table_type)));
      }
    }
  }
  trial.check(values);
}

}  // namespace

void add_primitive_checks(Checks& checks) {
  const std::array<std::pair<const char*, void (*)(Trial&, DType)>, 6> by_type{
      {{"arithmetic", check_arithmetic},
       {"movement", check_movement},
       {"norm", check_norms},
       {"embed", check_embedding},
       {"embedding_cache", check_embedding_cache},
       {"rope", check_rope}}};
  for (const auto& [name, body] : by_type) {
    for (const DType type : kFloatTypes)
      checks.push_back({named(name, type), [body, type](Trial& trial) { body(trial, type); }});
  }
  checks.push_back({"pixels", check_pixels});
  checks.push_back({"rope_tables", check_rope_tables});
}

}  // namespace windlass::conformance
