// Norms on the heads of a projection, and after a sublayer. Cached heads are checked with paged attention.
#include <cmath>

#include "graph/conformance/trial.h"

namespace windlass::conformance {
namespace {

constexpr std::int64_t kHidden = 96;

struct NormedHeads {
  std::int64_t size = 0;
  std::optional<op::Rope> rope;
  bool biased = false;
  bool with_gate = false;  // as a fourth section
};

// Neighbouring heads differ in size, so that a norm over the wrong channels shows, and the least feels the epsilon.
Weight uneven_heads(Trial& trial, std::int64_t count, std::int64_t size, const Encoding& encoding) {
  std::vector<float> values = trial.normal(count * size * kHidden, 0, 0.1F);
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    values[i] = std::ldexp(values[i], 2 * static_cast<int>(i / (size * kHidden) % 3) - 3);
  }
  return Weight::from_values("heads", count * size, kHidden, encoding, std::move(values));
}

void check_head_norms(Trial& trial, const NormedHeads& heads, const Encoding& encoding) {
  const auto normalised = [&](std::int64_t count) {
    op::Norm norm = trial.norm(NormKind::rms, heads.size, encoding.type);
    norm.epsilon = 0.01F * static_cast<float>(count);
    return op::Section{.width = count * heads.size, .rotated = heads.rope.has_value(), .head_norm = norm};
  };
  const int all_heads = heads.with_gate ? 8 : 5;
  op::Linear qkv = trial.projection(uneven_heads(trial, all_heads, heads.size, encoding));
  if (!encoding.integer_products) qkv.norm = trial.norm(NormKind::rms, kHidden, encoding.type);
  if (heads.biased) qkv.bias = trial.vector(all_heads * heads.size, encoding.type);
  qkv.rope = heads.rope;
  qkv.head_size = heads.size;
  qkv.sections = {normalised(3), normalised(1), {heads.size}};
  std::vector types{qkv.precision, DType::f32, qkv.precision};
  if (heads.with_gate) {
    qkv.sections.push_back({3 * heads.size});
    types.push_back(DType::f32);
  }
  for (const int rows : kRowsAroundLimits) {
    const Dim tokens = trial.size(Symbol::tokens, rows);
    const auto table = [&] {
      return heads.rope ? trial.floats({tokens, heads.rope->table_width}, DType::f32, 0.7F) : Value{};
    };
    const Value x =
        qkv.norm ? trial.floats({tokens, kHidden}, DType::f32, 3) : trial.exact_activations(tokens, kHidden);
    trial.check(fused_linear(qkv, {.x = x, .angles = Angles{table(), table()}}, types), qkv.precision);
  }
}

void check_residual(Trial& trial, DType type) {
  for (const int rows : {1, 9, 70}) {
    const Dim tokens = trial.size(Symbol::tokens, rows);
    const auto normalised = [&](NormKind kind, const Shape& shape, DType residual) {
      return fused_norm(trial.norm(kind, shape.back().factor, type), trial.floats(shape, type, 300),
                        trial.floats(shape, residual));
    };
    trial.check({normalised(NormKind::rms, {tokens, 1283}, DType::f32),
                 normalised(NormKind::rms, {tokens, 4096}, DType::f32),
                 with_type(normalised(NormKind::layer, {tokens, 3, 64}, type), type)});
  }
}

void check_scale(Trial& trial) {
  op::Norm norm = trial.norm(NormKind::rms, 1283, DType::f32);
  norm.scale = 0.3F;
  for (const int rows : {1, 9, 70}) {
    const Shape shape{trial.size(Symbol::tokens, rows), 1283};
    trial.check({fused_norm(norm, trial.floats(shape), trial.floats(shape))});
  }
}

// Two sublayers as the passes leave them: the stream that one norm ends is the next one's input and residual.
void check_after_sublayers(Trial& trial, DType type) {
  constexpr std::int64_t kWidth = 192;
  std::vector<std::pair<op::Linear, op::Norm>> sublayers;
  for (int i = 0; i < 2; ++i) {
    op::Linear product = trial.projection(trial.matrix(kWidth, kWidth, type));
    product.norm = trial.norm(NormKind::rms, kWidth, type);
    sublayers.emplace_back(product, trial.norm(NormKind::rms, kWidth, type));
  }
  for (const int rows : kRowsAroundLimits) {
    Value x = trial.floats({trial.size(Symbol::tokens, rows), kWidth});
    for (const auto& [product, norm] : sublayers) x = fused_norm(norm, fused_linear(product, {x}).front(), x);
    trial.check({x}, precision_on(trial.tested(), type));
  }
}

}  // namespace

void add_norm_checks(Checks& checks) {
  const auto add = [&](const std::string& name, const NormedHeads& heads, const Encoding& encoding) {
    checks.push_back(
        {named("head_norm/" + name, encoding), [=](Trial& trial) { check_head_norms(trial, heads, encoding); }});
  };
  const auto halves = [](std::int64_t width) { return op::Rope{Pairing::rotate_half, width, width / 2}; };
  for (const DType type : kFloatTypes) {
    add("64", {64, halves(64), true}, {type});
    add("128", {128, halves(128)}, {type});
    checks.push_back({named("norm_residual/alone", type), [=](Trial& trial) { check_residual(trial, type); }});
    checks.push_back(
        {named("norm_residual/sublayers", type), [=](Trial& trial) { check_after_sublayers(trial, type); }});
  }
  checks.push_back({"norm_residual/scale", check_scale});
  add("256", {256, halves(256), true}, {DType::bf16});
  add("512", {512, halves(512), true}, {DType::bf16});
  add("with_gate", {256, halves(64), false, true}, {DType::bf16});
  add("partial", {128, halves(64), true}, {DType::bf16});
  add("interleaved", {128, op::Rope{Pairing::interleaved, 64, 32}, true}, {DType::bf16});
  add("unrotated", {64, {}, true}, {DType::bf16});
  for (const Coding& coding : {coding::kQ8, coding::kQ4}) add("128", {128, halves(128)}, {DType::bf16, coding, true});
}

}  // namespace windlass::conformance
