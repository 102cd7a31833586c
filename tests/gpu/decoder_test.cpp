// Two decoder layers in one run, which is where launches are joined. A device with several tiers takes real widths, and
// its portable tier is the judge; any other takes small ones, judged by the reference back end.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "gpu/opencl_backend.h"
#include "graph/compiler.h"
#include "graph/conformance/trial.h"
#include "graph/reference/reference_backend.h"

namespace windlass {
namespace {

constexpr int kLayers = 2;
constexpr DType kType = DType::bf16;

struct Widths {
  std::int64_t hidden, inner;
  int heads, kv_heads, head_size;
  std::optional<Coding> coding{};
  bool head_norms = false;
  bool post_norms = false;
  int rotated = 0;  // channels of each head, if not all
  int experts = 0;
  int top_k = 0;
  std::int64_t shared = 0;  // the width of a shared expert
  // The first layer may have a window, or be a recurrence.
  int window = 0;
  int recurrent_heads = 0;
  bool doubles_heads = false;  // the second has half the KV heads, of twice the size
  bool sinks = false;
  bool gated = false;
  bool clamps = false;  // which no pass folds

  int head_size_in(int layer) const { return doubles_heads ? head_size << layer : head_size; }
  int kv_heads_in(int layer) const { return doubles_heads ? kv_heads >> layer : kv_heads; }
  // Such that a head's state is as large as a page of keys and values.
  int recurrent_size() const { return static_cast<int>(std::sqrt(16 * kv_heads * head_size)); }
};

// A step's sequences all have the same length.
struct StepSize {
  int sequences, tokens, past;
};

float noise(std::uint64_t index) {
  index = (index ^ index >> 31) * 0x9e3779b97f4a7c15U;
  index = (index ^ index >> 29) * 0xbf58476d1ce4e5b9U;
  return static_cast<float>(index >> 40) / (1 << 23) - 1;
}

class NoiseSource final : public WeightSource {
 public:
  NoiseSource(std::uint64_t seed, float mean, float size) : seed_(seed << 40), mean_(mean), size_(size) {}
  DType stored_type() const override { return DType::f32; }
  void read(std::int64_t first, std::int64_t count, void* to) const override {
    for (std::int64_t i = 0; i < count; ++i) static_cast<float*>(to)[i] = mean_ + size_ * noise(seed_ + first + i);
  }

 private:
  std::uint64_t seed_;
  float mean_;
  float size_;
};

// Values that quantising keeps, with scales that are powers of two. Tensor cores round a decoded weight to bf16 and the
// portable tier does not, so only such weights are the same in every tier. The conformance suite has the others.
class GridSource final : public WeightSource {
 public:
  GridSource(std::uint64_t seed, int bits, float size) : seed_(seed << 40), bits_(bits), power_(std::ilogb(size)) {}
  DType stored_type() const override { return DType::f32; }
  void read(std::int64_t first, std::int64_t count, void* to) const override {
    for (std::int64_t i = 0; i < count; ++i) static_cast<float*>(to)[i] = at(seed_ + first + i);
  }

 private:
  // A group's first two values span its range.
  float at(std::uint64_t index) const {
    const std::uint64_t place = index % kQuantisedGroup;
    const float kind = noise(index - place);
    const int steps = bits_ == 4 ? 15 : 254;
    const int zero = steps / 2 + int{bits_ == 4 && kind < 0};
    const int code =
        place < 2 ? static_cast<int>(place) * steps : static_cast<int>((noise(index) + 1) / 2 * (steps + 1));
    return std::ldexp(static_cast<float>(code - zero), power_ - bits_ + 1 - int{kind * kind > 0.5F});
  }

  std::uint64_t seed_;
  int bits_;
  int power_;
};

// Tiers round differently, so a close vote of the router could go either way. Instead the first channels of the
// residual stream hold a clear vote: the router only copies them, and projections write zeros there.
class SparingVotes final : public WeightSource {
 public:
  SparingVotes(std::shared_ptr<const WeightSource> source, std::int64_t spared, std::int64_t period)
      : source_(std::move(source)), spared_(spared), period_(period) {}
  DType stored_type() const override { return DType::f32; }
  void read(std::int64_t first, std::int64_t count, void* to) const override {
    source_->read(first, count, to);
    for (std::int64_t i = 0; i < count; ++i) {
      if ((first + i) % period_ < spared_) static_cast<float*>(to)[i] = 0;
    }
  }

 private:
  std::shared_ptr<const WeightSource> source_;
  std::int64_t spared_;
  std::int64_t period_;
};

Weight vote_counter(const Widths& w) {
  std::vector<float> values(w.experts * w.hidden);
  for (int expert = 0; expert < w.experts; ++expert) values[expert * w.hidden + expert] = 0.25F;
  return Weight::from_values("router", w.experts, w.hidden, {kType}, std::move(values));
}

// Low experts get far more votes than high ones, so that tiles of every fullness occur.
void cast_votes(const Widths& w, std::span<float> row, std::uint64_t& draws) {
  for (int cast = 0; cast < w.top_k;) {
    const float draw = noise(++draws);
    float& vote = row[static_cast<int>(draw * draw * static_cast<float>(w.experts)) % w.experts];
    if (vote > 1) continue;
    vote = 3.5F + draw / 2;
    ++cast;
  }
}

Graph decoder(const Widths& w) {
  std::uint64_t seed = 0;
  const auto vector = [&](std::int64_t length, float mean) {
    return Weight("v", length, 1, {kType}, std::make_shared<NoiseSource>(++seed, mean, 0.5F));
  };
  const auto matrix = [&](std::int64_t rows, std::int64_t columns, bool is_residual) {
    const float size = 1 / std::sqrt(static_cast<float>(columns));
    std::shared_ptr<const WeightSource> source = std::make_shared<NoiseSource>(++seed, 0, size);
    if (w.coding) source = std::make_shared<GridSource>(seed, w.coding->bits, size);
    if (is_residual && w.experts > 0) {
      source = std::make_shared<SparingVotes>(source, w.experts * columns, w.hidden * columns);
    }
    return Weight("w", rows, columns, {kType, w.coding}, source);
  };
  const auto project = [&](const Value& x, std::int64_t rows) {
    return linear(x, matrix(rows, x.type().width(), false), kType);
  };
  const auto project_back = [&](const Value& x) { return linear(x, matrix(w.hidden, x.type().width(), true), kType); };
  const auto norm = [&](const Value& x) { return rms_norm(x, vector(x.type().width(), 1.5F), 1e-6F); };
  const auto after = [&](const Value& x) { return w.post_norms ? rms_norm(x, vector(w.hidden, 0), 1e-6F) : x; };
  const auto mlp = [&](const Value& m, std::int64_t width) {
    const Value gate = silu(project(m, width));
    return project_back(gate * project(m, width));
  };
  const auto mixture = [&](const Value& m) {
    const Routing routing = route({.top_k = w.top_k, .normalise = true}, linear(m, vote_counter(w), kType));
    const auto each = [&](const Value& x, std::int64_t rows, bool is_residual) {
      return expert_linear(x, routing.choices, matrix(w.experts * rows, x.type().width(), is_residual), w.experts,
                           kType);
    };
    const Value gate = silu(each(m, w.inner, false));
    const Value routed = expert_sum({kType}, each(gate * each(m, w.inner, false), w.hidden, true), routing.weights);
    return w.shared > 0 ? routed + mlp(m, w.shared) : routed;
  };
  const auto indices = [](const char* name, Shape shape) { return input(name, {DType::i32, std::move(shape)}); };

  op::RopeTables tables;
  const int rotated = w.rotated > 0 ? w.rotated : w.head_size;
  for (int pair = 0; pair < rotated / 2; ++pair) tables.frequencies.push_back(std::pow(0.8F, pair));
  tables.axis.resize(tables.frequencies.size());
  const Angles angles = rope_tables(tables, indices("positions", {1, Symbol::tokens}));
  const Value slots = indices("slots", {Symbol::tokens});
  const Value sequences = indices("sequences", {Symbol::sequences, 4});
  const Value pages = indices("pages", {Symbol::pages});

  const auto attend = [&](const Value& h, int layer) {
    const int size = w.head_size_in(layer);
    const int kv_heads = w.kv_heads_in(layer);
    const auto heads = [&](std::int64_t count) {
      const Value product = project(h, count * size);
      return split_heads(product + parameter(vector(count * size, 0)), size);
    };
    const auto turned = [&](std::int64_t count) {
      const Value plain = w.head_norms ? rms_norm(heads(count), vector(size, 1), 1e-6F) : heads(count);
      if (rotated == size) return rope(plain, angles);
      return concat({rope(slice(plain, -1, 0, rotated), angles), slice(plain, -1, rotated, size)}, -1);
    };
    const Value q = turned(w.heads);
    const Value k = cache_write({layer, CachePart::keys}, turned(kv_heads), slots);
    const Value v = cache_write({layer, CachePart::values}, heads(kv_heads), slots);
    const op::PagedAttention attention{.layer = layer,
                                       .kv_heads = kv_heads,
                                       .scale = size > 128 ? 0.05F : 0.2F,
                                       .precision = kType,
                                       .window = layer == 0 ? w.window : 0,
                                       .sinks = w.sinks ? vector(w.heads, 2) : Weight{}};
    const Value seen = flatten(paged_attention(attention, q, k, v, sequences, pages), 1);
    return w.gated ? seen * activate(project(h, w.heads * size), Activation::sigmoid) : seen;
  };
  const auto recur = [&](const Value& h) {
    const int size = w.recurrent_size();
    const int key_heads = w.recurrent_heads / 4;
    const int channels = (2 * key_heads + w.recurrent_heads) * size;
    const op::GatedDelta delta{
        .key_heads = key_heads,
        .key_size = size,
        .taps = Weight("taps", channels, 4, {kType}, std::make_shared<NoiseSource>(++seed, 0, 1)),
        .log_decay = vector(w.recurrent_heads, -3),
        .step_bias = vector(w.recurrent_heads, 0),
        .norm = {NormKind::rms, 1e-6F, vector(size, 1)}};
    return gated_delta(delta,
                       {project(h, channels), project(h, w.recurrent_heads * size), project(h, w.recurrent_heads),
                        project(h, w.recurrent_heads), indices("states", {Symbol::sequences, 4}), pages});
  };

  Value x = input("x", {DType::f32, {Symbol::tokens, w.hidden}});
  for (int layer = 0; layer < kLayers; ++layer) {
    x = x + after(project_back(layer == 0 && w.recurrent_heads > 0 ? recur(norm(x)) : attend(norm(x), layer)));
    if (w.clamps) x = clamp(x, {-3, 5});
    x = x + after(w.experts > 0 ? mixture(norm(x)) : mlp(norm(x), w.inner));
  }
  return {"decoder", {{"x", x}}};
}

class Decoder {
 public:
  Decoder(std::unique_ptr<Backend> backend, const Widths& widths, const StepSize& most)
      : backend_(std::move(backend)), widths_(widths), page_size_(backend_->device().page_size) {
    pages_each_ = static_cast<int>(ceil_div(most.past, page_size_));
    pages_.resize(std::size_t{1} * most.sequences * pages_each_);
    std::iota(pages_.rbegin(), pages_.rend(), 0);
    CacheLayout layout(CacheShape{kLayers, widths.kv_heads, widths.head_size, kType});
    layout.layers[1].page = {widths.kv_heads_in(1), widths.head_size_in(1), kType};
    if (widths.recurrent_heads > 0)
      layout.layers[0].page = {.state_floats = widths.recurrent_size() * widths.recurrent_size()};
    backend_->allocate_cache(layout, std::ssize(pages_));
    program_ = backend_->compile(optimise(decoder(widths), *backend_).graph, extents(most.sequences, most.tokens));
  }

  std::vector<std::byte> run(const StepSize& step) {
    std::vector<SequenceRow> rows;
    std::vector<StateRow> states;
    std::vector<std::int32_t> positions, slots;
    for (int sequence = 0; sequence < step.sequences; ++sequence) {
      rows.push_back({sequence * step.tokens, step.tokens, step.past, sequence * pages_each_});
      const int state = sequence * pages_each_;
      states.push_back({sequence * step.tokens, step.tokens, step.past == 0 ? StateRow::kZeros : state, state});
      for (int position = step.past; position < step.past + step.tokens; ++position) {
        positions.push_back(position);
        slots.push_back(pages_[sequence * pages_each_ + position / page_size_] * page_size_ + position % page_size_);
      }
    }
    std::vector<float> x(slots.size() * widths_.hidden);
    for (float& value : x) value = noise(++draws_);
    for (std::size_t row = 0; row < slots.size(); ++row) {
      cast_votes(widths_, std::span(x).subspan(row * widths_.hidden), draws_);
    }
    const auto named = [](const char* name, const auto& values) {
      return NamedBytes{name, std::as_bytes(std::span(values))};
    };
    const std::array inputs{named("x", x),           named("positions", positions),
                            named("slots", slots),   named("sequences", rows),
                            named("states", states), named("pages", pages_)};
    program_->enqueue({extents(step.sequences, std::ssize(slots)), inputs});
    const Bytes result = program_->collect().front();
    return {result.begin(), result.end()};
  }

 private:
  Extents extents(std::int64_t sequences, std::int64_t tokens) const {
    Extents sizes;
    sizes[Symbol::sequences] = sequences;
    sizes[Symbol::tokens] = tokens;
    sizes[Symbol::pages] = std::ssize(pages_);
    return sizes;
  }

  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Program> program_;
  Widths widths_;
  int page_size_;
  int pages_each_ = 0;
  std::vector<std::int32_t> pages_;
  std::uint64_t draws_ = 0;
};

// `most` has the most sequences, the most tokens in a step and the longest sequence.
void compare(std::vector<std::string> tiers, std::unique_ptr<Backend> judge, const Widths& widths,
             const StepSize& most, const std::vector<StepSize>& steps) {
  Decoder expected(std::move(judge), widths, most);
  std::vector<Decoder> tested;
  tested.reserve(tiers.size() + 1);
  for (const std::string& tier : tiers)
    tested.emplace_back(make_opencl_backend({.tier = tier, .build_ahead = false}), widths, most);
  if (tiers.front() == "wgmma") {
    tiers.emplace_back("wgmma with no persistent kernel");
    tested.emplace_back(make_opencl_backend({.tier = "wgmma", .build_ahead = false, .may_persist = false}), widths,
                        most);
  }
  for (const StepSize& step : steps) {
    const std::vector<std::byte> wanted = expected.run(step);
    for (std::size_t i = 0; i < tiers.size(); ++i) {
      EXPECT_LE(conformance::relative_error(tested[i].run(step), wanted, DType::f32, conformance::tolerance_of(kType)),
                1)
          << tiers[i] << ": " << step.sequences << " sequences of " << step.tokens << " after " << step.past;
    }
  }
}

TEST(OpenClDecoder, MatchesTheReference) {
  compare(opencl_tiers(0), make_reference_backend(16), {192, 100, 2, 1, 64}, {5, 140, 160},
          {{5, 20, 0}, {5, 1, 20}, {1, 140, 0}, {1, 1, 140}});
}

TEST(OpenClDecoder, MatchesTheReferenceWithNormsAndExperts) {
  compare(opencl_tiers(0), make_reference_backend(16),
          {.hidden = 192,
           .inner = 100,
           .heads = 2,
           .kv_heads = 1,
           .head_size = 64,
           .head_norms = true,
           .post_norms = true,
           .rotated = 48,
           .experts = 12,
           .top_k = 3,
           .shared = 72},
          {5, 140, 160}, {{5, 20, 0}, {5, 1, 20}, {1, 140, 0}, {1, 1, 140}});
}

constexpr Widths kHybrid{.hidden = 192,
                         .inner = 100,
                         .heads = 2,
                         .kv_heads = 1,
                         .head_size = 256,
                         .head_norms = true,
                         .post_norms = true,
                         .rotated = 64,
                         .recurrent_heads = 4,
                         .gated = true,
                         .clamps = true};
constexpr Widths kLargeHeads{.hidden = 192,
                             .inner = 100,
                             .heads = 2,
                             .kv_heads = 2,
                             .head_size = 256,
                             .head_norms = true,
                             .post_norms = true,
                             .window = 70,
                             .doubles_heads = true};
constexpr Widths kSinks{
    .hidden = 192, .inner = 100, .heads = 2, .kv_heads = 1, .head_size = 64, .window = 70, .sinks = true};

TEST(OpenClDecoder, MatchesTheReferenceWithUnlikeLayers) {
  for (const Widths& widths : {kHybrid, kLargeHeads, kSinks}) {
    compare(opencl_tiers(0), make_reference_backend(16), widths, {5, 140, 160},
            {{5, 20, 0}, {5, 1, 20}, {1, 140, 0}, {1, 1, 140}, {1, 3, 141}});
  }
}

struct RealLayer {
  const char* name;
  Widths widths;
};

constexpr Widths with_codes(Widths widths, int bits) {
  if (bits != 0) widths.coding = bits == 8 ? coding::kQ8 : coding::kQ4;
  return widths;
}

constexpr Widths kPlain{.hidden = 3584, .inner = 18944, .heads = 28, .kv_heads = 4, .head_size = 128};
constexpr Widths kExperts{.hidden = 2048,
                          .inner = 768,
                          .heads = 32,
                          .kv_heads = 4,
                          .head_size = 128,
                          .head_norms = true,
                          .experts = 128,
                          .top_k = 8};
constexpr std::array kRealLayers{RealLayer{"Plain", kPlain},
                                 RealLayer{"PlainQ4", with_codes(kPlain, 4)},
                                 RealLayer{"PlainQ8", with_codes(kPlain, 8)},
                                 RealLayer{"Norms",
                                           {.hidden = 4096,
                                            .inner = 13696,
                                            .heads = 32,
                                            .kv_heads = 2,
                                            .head_size = 128,
                                            .head_norms = true,
                                            .post_norms = true,
                                            .rotated = 96}},
                                 RealLayer{"Experts", kExperts},
                                 RealLayer{"ExpertsQ4", with_codes(kExperts, 4)},
                                 RealLayer{"ExpertsQ8", with_codes(kExperts, 8)},
                                 RealLayer{"SharedExpert",
                                           {.hidden = 2880,
                                            .inner = 1408,
                                            .heads = 24,
                                            .kv_heads = 8,
                                            .head_size = 64,
                                            .head_norms = true,
                                            .rotated = 32,
                                            .experts = 40,
                                            .top_k = 10,
                                            .shared = 1408}},
                                 RealLayer{"Hybrid",
                                           {.hidden = 5120,
                                            .inner = 17408,
                                            .heads = 24,
                                            .kv_heads = 4,
                                            .head_size = 256,
                                            .head_norms = true,
                                            .rotated = 64,
                                            .recurrent_heads = 48,
                                            .gated = true}},
                                 RealLayer{"LargeHeads",
                                           {.hidden = 5376,
                                            .inner = 21504,
                                            .heads = 32,
                                            .kv_heads = 4,
                                            .head_size = 256,
                                            .head_norms = true,
                                            .post_norms = true,
                                            .window = 1024,
                                            .doubles_heads = true,
                                            .clamps = true}},
                                 RealLayer{"Sinks",
                                           {.hidden = 2880,
                                            .inner = 2880,
                                            .heads = 64,
                                            .kv_heads = 8,
                                            .head_size = 64,
                                            .experts = 32,
                                            .top_k = 4,
                                            .window = 128,
                                            .sinks = true}}};

class OpenClRealLayer : public testing::TestWithParam<RealLayer> {};
INSTANTIATE_TEST_SUITE_P(Kinds, OpenClRealLayer, testing::ValuesIn(kRealLayers),
                         [](const auto& info) { return info.param.name; });

TEST_P(OpenClRealLayer, TiersAgree) {
  std::vector<std::string> tiers = opencl_tiers(0);
  tiers.pop_back();
  if (tiers.empty()) GTEST_SKIP() << "this device has only the portable tier";
  compare(tiers, make_opencl_backend({.tier = "portable", .build_ahead = false}),
          GetParam().widths, {200, 2600, 2600},
          {{200, 13, 0},
           {200, 1, 13},
           {128, 1, 14},
           {50, 1, 15},
           {8, 256, 16},
           {8, 1, 272},
           {1, 1100, 273},
           {1, 600, 1373},
           {1, 300, 1973},
           {1, 1, 2273},
           {20, 1, 16},
           {3, 4, 17}});
}

}  // namespace
}  // namespace windlass
