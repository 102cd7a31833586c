// Routing, products over experts and their sum, alone and as a block. Choices always come from a Route, as a model's
// do.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <set>

#include "graph/conformance/trial.h"

namespace windlass::conformance {
namespace {

struct Mixture {
  int experts = 0;
  int top_k = 0;
  std::int64_t hidden = 0;
  std::int64_t inner = 0;
};

enum class Load : std::uint8_t { even, crowded };

Value as_input(Trial& trial, std::int64_t width, const std::vector<float>& values) {
  const Dim tokens = trial.size(Symbol::tokens, std::ssize(values) / width);
  return trial.data({DType::f32, {tokens, width}}, std::as_bytes(std::span(values)));
}

// What each expert gains in the choice. Crowded, every token goes to the last few.
std::vector<float> favours(Trial& trial, const Mixture& mixture, Load load) {
  std::vector<float> values = trial.normal(mixture.experts, 0, 0.1F);
  for (float& value : std::span(values).last(load == Load::crowded ? mixture.top_k : 0)) value += 12;
  return values;
}

// What a router compares, largest first. Rounding can swap two that are close, so checks keep them apart.
std::vector<double> sorted_keys(const op::Route& router, const std::vector<float>& logits) {
  std::vector<double> keys(logits.begin(), logits.end());
  if (router.bias) {
    double total = 0;
    for (double& key : keys) total += key = std::exp(key);
    for (double& key : keys) key /= router.scoring == Scoring::softmax ? total : key + 1;
    std::ranges::transform(keys, router.bias.read_floats(), keys.begin(), std::plus{});
  }
  std::ranges::sort(keys, std::greater{});
  return keys;
}

// With no bias the choice is exact, so rows may have ties, and logits whose scores saturate.
std::vector<float> random_logits(Trial& trial, const op::Route& router, int experts, int row) {
  std::vector<float> logits = trial.normal(experts, 0, !router.bias && row % 3 == 2 ? 20 : 2);
  if (!router.bias) {
    for (float& logit : logits) logit = row % 3 == 1 ? std::round(logit) + 0.5F : logit;
    return logits;
  }
  const std::vector<double> keys = sorted_keys(router, logits);
  const auto end = keys.begin() + std::min(router.top_k + 1, experts);
  const bool close = std::adjacent_find(keys.begin(), end, [](double a, double b) { return a - b < 1e-5; }) != end;
  return close ? random_logits(trial, router, experts, row) : logits;
}

// Some logits of every other row are not finite. Those rows need only make valid choices.
void check_poisoned_rows(Trial& trial, const op::Route& router, int experts) {
  constexpr int kRows = 13;
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  std::vector<float> logits;
  for (int row = 0; row < kRows; ++row) {
    std::ranges::copy(random_logits(trial, router, experts, row), std::back_inserter(logits));
    const float poison = std::array{std::nanf(""), kInfinity, -kInfinity}[row / 2 % 3];
    for (int i = 0; row % 2 == 1 && i < experts; i += row < kRows / 2 ? 1 : 3) logits[row * experts + i] = poison;
  }
  const Routing routing = route(router, as_input(trial, experts, logits));
  if (!trial.takes(routing.choices)) return;
  const auto [got, expected] = trial.run({{"choices", routing.choices}, {"weights", routing.weights}});
  const std::size_t row_bytes = router.top_k * sizeof(std::int32_t);
  for (int row = 0; row < kRows; ++row) {
    const auto of = [&](const std::vector<std::byte>& all) { return Bytes(all).subspan(row * row_bytes, row_bytes); };
    const std::string what = "row " + std::to_string(row) + " among rows that are not finite";
    std::vector<std::int32_t> choices(router.top_k);
    std::memcpy(choices.data(), of(got[0]).data(), row_bytes);
    const std::set distinct(choices.begin(), choices.end());
    if (distinct.size() != choices.size() || *distinct.begin() < 0 || *distinct.rbegin() >= experts) {
      throw GraphError(what + ": its choices repeat or are out of range");
    }
    if (row % 2 == 1) continue;
    trial.record(relative_error(of(got[0]), of(expected[0]), DType::i32, 1), what);
    trial.record(relative_error(of(got[1]), of(expected[1]), DType::f32, tolerance_of(DType::f32)), what);
  }
}

void check_route(Trial& trial, Scoring scoring, bool biased) {
  for (const auto& [experts, top_k] : {std::pair{4, 4}, {8, 1}, {32, 8}, {60, 4}, {128, 8}, {256, 10}}) {
    op::Route router{.top_k = top_k, .scoring = scoring, .normalise = top_k >= 8, .scale = biased ? 2.5F : 1};
    if (biased) router.bias = trial.vector(experts, DType::f32);
    for (const int rows : {1, 9, experts == 128 ? 301 : 70}) {
      std::vector<float> logits;
      for (int row = 0; row < rows; ++row) {
        std::ranges::copy(random_logits(trial, router, experts, row), std::back_inserter(logits));
      }
      const Routing routing = route(router, as_input(trial, experts, logits));
      trial.check({routing.choices, routing.weights});
    }
    check_poisoned_rows(trial, router, experts);
  }
}

void check_expert_scales(Trial& trial) {
  constexpr int kExperts = 128;
  const op::Route router{.top_k = 8, .normalise = true, .expert_scales = trial.vector(kExperts, DType::f32, 1)};
  for (const int rows : {1, 9, 70}) {
    const Routing routing = route(router, as_input(trial, kExperts, trial.normal(rows * kExperts, 0, 2)));
    trial.check({routing.choices, routing.weights});
  }
}

// From a router's two sections, as fold_shared_expert leaves it. Whole numbers keep the logits exact.
void check_shared_choice(Trial& trial) {
  constexpr int kExperts = 64;
  std::vector<float> picks((kExperts + 1) * 128);
  for (int row = 0; row <= kExperts; ++row) picks[row * 128 + row] = 0.25F;
  op::Linear router = trial.projection(Weight::from_values("router", kExperts + 1, 128, {DType::bf16}, picks));
  router.sections = {{kExperts}, {1}};
  for (const int rows : {1, 9, 150}) {
    std::vector<float> x = trial.normal(rows * 128, 0, 8);
    for (float& value : x) value = std::round(value);
    const std::vector<Value> logits = fused_linear(router, {as_input(trial, 128, x)});
    const Routing routing = route_with_shared({.top_k = 8, .normalise = true}, logits[0], logits[1]);
    trial.check({routing.choices, routing.weights});
  }
}

Routing random_routing(Trial& trial, const Mixture& mixture, int rows, Load load) {
  const std::vector<float> favour = favours(trial, mixture, load);
  std::vector<float> logits = trial.normal(rows * mixture.experts, 0, 1);
  for (std::size_t i = 0; i < logits.size(); ++i) logits[i] += favour[i % favour.size()];
  return route({.top_k = mixture.top_k, .normalise = true}, as_input(trial, mixture.experts, logits));
}

op::Linear gated(op::Linear product, std::optional<op::Norm> norm = {}) {
  product.norm = std::move(norm);
  product.activation = Activation::silu;
  product.gated = true;
  return product;
}

// Inputs with a row for each token and for each choice; plain, activated and gated.
void check_products(Trial& trial, const Mixture& mixture, const Encoding& encoding) {
  const auto& [experts, top_k, hidden, inner] = mixture;
  const op::Linear up = gated(trial.projection(trial.matrix(2 * experts * inner, hidden, encoding)));
  const op::Linear down = trial.projection(trial.matrix(experts * hidden, inner, encoding));
  op::Linear activated = down;
  activated.activation = Activation::gelu_tanh;
  using enum Load;
  for (const auto& [rows, load] :
       {std::pair{1, even}, {2, crowded}, {9, even}, {33, crowded}, {70, even}, {301, crowded}}) {
    const Value choices = random_routing(trial, mixture, rows, load).choices;
    const Value x = trial.exact_activations(Symbol::tokens, hidden);
    const Value y = trial.exact_activations({Symbol::tokens, top_k}, inner);
    trial.check({fused_expert_linear({experts, up}, x, choices, up.precision),
                 fused_expert_linear({experts, rows == 9 ? activated : down}, y, choices)},
                up.precision);
  }
}

// As in gpt-oss, with a limit that many products exceed.
void check_biased_products(Trial& trial, const Mixture& mixture, const Encoding& encoding) {
  const auto& [experts, top_k, hidden, inner] = mixture;
  op::Linear up = gated(trial.projection(trial.matrix(2 * experts * inner, hidden, encoding)));
  up.activation = Activation::quick_gelu;
  up.gate_limit = 1.5F;
  op::Linear down = trial.projection(trial.matrix(experts * hidden, inner, encoding));
  for (op::Linear* product : {&up, &down}) product->bias = trial.vector(product->weight.rows(), DType::f32);
  for (const int rows : {1, 9, 70, 301}) {
    const Value choices = random_routing(trial, mixture, rows, Load::even).choices;
    trial.check(
        {fused_expert_linear({experts, up}, trial.exact_activations(Symbol::tokens, hidden), choices),
         fused_expert_linear({experts, down}, trial.exact_activations({Symbol::tokens, top_k}, inner), choices)},
        up.precision);
  }
}

void check_sum(Trial& trial, DType type) {
  for (const auto& [rows, top_k, width] : {std::array{1, 8, 2048}, {9, 1, 75}, {70, 3, 147}, {301, 2, 128}}) {
    const Value weights = random_routing(trial, {12, top_k}, rows, Load::even).weights;
    const auto y = [&, shape = Shape{{Symbol::tokens, top_k}, width}](DType stored) {
      return trial.floats(shape, stored);
    };
    trial.check({expert_sum({type}, y(DType::f32), weights),
                 expert_sum({type}, y(type), weights, trial.floats({Symbol::tokens, width}))});
  }
}

std::vector<float> times(const std::vector<float>& matrix, std::span<const float> x) {
  std::vector<float> y(matrix.size() / x.size());
  for (std::size_t i = 0; i < y.size(); ++i)
    y[i] = std::transform_reduce(x.begin(), x.end(), &matrix[i * x.size()], 0.0F);
  return y;
}

// A feed-forward as the passes leave it, between the products that it follows and precedes in a decoder. With a
// shared expert it has a sigmoid router with a bias, and otherwise a softmax router.
class Block {
 public:
  Block(Trial& trial, const Mixture& mixture, const Encoding& encoding, bool has_shared_expert)
      : trial_(trial), mixture_(mixture), has_shared_expert_(has_shared_expert) {
    const auto& [experts, top_k, hidden, inner] = mixture;
    const auto product = [&](std::int64_t rows, std::int64_t columns) {
      return trial.projection(trial.matrix(rows, columns, encoding));
    };
    const op::Norm norm = trial.norm(NormKind::rms, hidden, encoding.type);
    before_ = product(hidden, kSeen);
    router_ = trial.projection(trial.matrix(experts, hidden, encoding.type));
    router_.norm = norm;
    up_ = gated(product(2 * experts * inner, hidden), norm);
    down_ = product(experts * hidden, inner);
    shared_up_ = gated(product(2 * inner, hidden), norm);
    shared_down_ = product(hidden, inner);
    after_ = product(kSeen, hidden);
    after_.norm = trial.norm(NormKind::rms, hidden, encoding.type);
  }

  void check(int rows, Load load) {
    op::Route chooser{.top_k = mixture_.top_k, .normalise = true};
    if (has_shared_expert_) {
      const Weight bias = Weight::from_values("bias", mixture_.experts, 1, {}, favours(trial_, mixture_, load));
      chooser = {mixture_.top_k, Scoring::sigmoid, bias, true, 2.5F};
    }
    const DType precision = up_.precision;
    const DType narrow = precision == DType::bf16 ? precision : DType::f32;
    const Value x = stream(rows, chooser);
    const Routing routing = route(chooser, fused_linear(router_, {x}).front());
    const Value inner = fused_expert_linear({mixture_.experts, up_}, x, routing.choices, narrow);
    const Value y = fused_expert_linear({mixture_.experts, down_}, inner, routing.choices, narrow);
    const Value rest = has_shared_expert_
                           ? fused_linear(shared_down_, {fused_linear(shared_up_, {x}, {narrow}).front(), x}).front()
                           : x;
    const Value sum = expert_sum({narrow}, y, routing.weights, rest);
    trial_.check({sum, fused_linear(after_, {sum}).front()}, precision);
  }

 private:
  static constexpr std::int64_t kSeen = 64;

  // The residual stream, in rows whose last choice beats the next by far more than rounding could move either.
  Value stream(int rows, const op::Route& chooser) {
    const std::vector<float> before = before_.weight.read_floats();
    const std::vector<float> router = router_.weight.read_floats();
    const std::vector<float> gain = router_.norm->gain.read_floats();
    std::vector<float> all_seen;
    std::vector<float> residuals;
    while (std::ssize(all_seen) < rows * kSeen) {
      const std::vector<float> seen = trial_.normal(kSeen, 0, 0.4F);
      const std::vector<float> residual = trial_.normal(mixture_.hidden, 0, 0.4F);
      std::vector<float> x = times(before, seen);
      std::ranges::transform(x, residual, x.begin(), std::plus{});
      const float deviation = std::sqrt(times(x, x).front() / static_cast<float>(x.size()));
      for (std::size_t i = 0; i < x.size(); ++i) x[i] *= gain[i] / deviation;
      const std::vector<double> keys = sorted_keys(chooser, times(router, x));
      if (keys[chooser.top_k - 1] - keys[chooser.top_k] < (chooser.bias ? 0.02 : 0.06)) continue;
      all_seen.insert(all_seen.end(), seen.begin(), seen.end());
      residuals.insert(residuals.end(), residual.begin(), residual.end());
    }
    return fused_linear(before_, {as_input(trial_, kSeen, all_seen), as_input(trial_, mixture_.hidden, residuals)})
        .front();
  }

  Trial& trial_;
  Mixture mixture_;
  bool has_shared_expert_;
  op::Linear before_;
  op::Linear router_;
  op::Linear up_;
  op::Linear down_;
  op::Linear shared_up_;
  op::Linear shared_down_;
  op::Linear after_;
};

void check_block(Trial& trial, const Mixture& mixture, const Encoding& encoding) {
  Block block(trial, mixture, encoding, false);
  for (const int rows : kRowsAroundLimits) block.check(rows, Load::even);
}

void check_block_with_shared_expert(Trial& trial, const Mixture& mixture, const Encoding& encoding) {
  Block block(trial, mixture, encoding, true);
  for (const int rows : {1, 9, 65}) block.check(rows, Load::even);
  for (const int rows : {8, 32, 128, 301}) block.check(rows, Load::crowded);
}

}  // namespace

void add_expert_checks(Checks& checks) {
  checks.push_back({"route/expert_scales", check_expert_scales});
  checks.push_back({"experts/route/shared", check_shared_choice});
  for (const bool biased : {false, true}) {
    const std::string bias = biased ? "/bias" : "";
    checks.push_back(
        {"experts/route/softmax" + bias, [=](Trial& trial) { check_route(trial, Scoring::softmax, biased); }});
    checks.push_back(
        {"experts/route/sigmoid" + bias, [=](Trial& trial) { check_route(trial, Scoring::sigmoid, biased); }});
  }
  for (const DType type : kFloatTypes) {
    checks.push_back({named("experts/sum", type), [=](Trial& trial) { check_sum(trial, type); }});
  }

  const auto add = [&](const std::string& name, auto body, const Mixture& mixture, const Encoding& encoding) {
    checks.push_back({named("experts/" + name, encoding), [=](Trial& trial) { body(trial, mixture, encoding); }});
  };
  constexpr Mixture kWhole{.experts = 8, .top_k = 2, .hidden = 192, .inner = 128};
  constexpr Mixture kRagged{.experts = 5, .top_k = 3, .hidden = 147, .inner = 75};
  for (Encoding encoding :
       {Encoding{DType::f32}, {DType::bf16}, {DType::f16}, {DType::bf16, coding::kQ8}, {DType::bf16, coding::kQ4}}) {
    add("block", check_block, kWhole, encoding);
    add("shared", check_block_with_shared_expert, encoding.is_coded() ? kRagged : kWhole, encoding);
    encoding.integer_products = encoding.is_coded();  // exact only for the inputs of a lone product
    add("product/whole", check_products, kWhole, encoding);
    add("product/ragged", check_products, kRagged, encoding);
  }
  add("product/biased", check_biased_products, kRagged, {DType::bf16});
  add("product/biased", check_biased_products, kWhole, {DType::f16, coding::kQ4});
  add("product/biased", check_biased_products, kWhole, {DType::bf16, coding::table(Levels::fp4)});
  add("shared", check_block_with_shared_expert, kWhole, {DType::bf16, coding::kFp8In128});
  add("block", check_block, kWhole, {DType::bf16, coding::kQ4Offset});
  add("product/biased/whole", check_biased_products, kWhole, {DType::bf16});
  add("shared/ragged", check_block_with_shared_expert, kRagged, {DType::bf16});
  add("block/many", check_block, {.experts = 128, .top_k = 8, .hidden = 64, .inner = 32}, {DType::bf16});
  add("product/deep", check_products, {.experts = 3, .top_k = 1, .hidden = 1088, .inner = 160}, {DType::bf16});
}

}  // namespace windlass::conformance
