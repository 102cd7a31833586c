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
  int code_bits = 0;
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

Graph decoder(const Widths& w) {
  std::uint64_t seed = 0;
  const auto weight = [&](std::int64_t rows, std::int64_t columns, float mean, float size) {
    if (columns > 1 && w.code_bits != 0) {
      return Weight("w", rows, columns, {kType, w.code_bits}, std::make_shared<GridSource>(++seed, w.code_bits, size));
    }
    return Weight("w", rows, columns, {kType}, std::make_shared<NoiseSource>(++seed, mean, size));
  };
  const auto project = [&](const Value& x, std::int64_t rows) {
    const std::int64_t columns = x.type().width();
    return linear(x, weight(rows, columns, 0, 1 / std::sqrt(static_cast<float>(columns))), kType);
  };
  const auto norm = [&](const Value& x) { return rms_norm(x, weight(w.hidden, 1, 1.5F, 0.5F), 1e-6F); };
  const auto indices = [](const char* name, Shape shape) { return input(name, {DType::i32, std::move(shape)}); };

  op::RopeTables tables;
  for (int pair = 0; pair < w.head_size / 2; ++pair) tables.frequencies.push_back(std::pow(0.8F, pair));
  tables.axis.resize(tables.frequencies.size());
  const Angles angles = rope_tables(tables, indices("positions", {1, Symbol::tokens}));
  const Value slots = indices("slots", {Symbol::tokens});
  const Value sequences = indices("sequences", {Symbol::sequences, 4});
  const Value pages = indices("pages", {Symbol::pages});

  Value x = input("x", {DType::f32, {Symbol::tokens, w.hidden}});
  for (int layer = 0; layer < kLayers; ++layer) {
    const Value h = norm(x);
    const auto heads = [&](std::int64_t count) {
      const Value product = project(h, count * w.head_size);
      return split_heads(product + parameter(weight(count * w.head_size, 1, 0, 0.5F)), w.head_size);
    };
    const Value q = rope(heads(w.heads), angles);
    const Value k = cache_write({layer, CachePart::keys}, rope(heads(w.kv_heads), angles), slots);
    const Value v = cache_write({layer, CachePart::values}, heads(w.kv_heads), slots);
    const op::PagedAttention attention{.layer = layer, .kv_heads = w.kv_heads, .scale = 0.2F, .precision = kType};
    x = x + project(flatten(paged_attention(attention, q, k, v, sequences, pages), 1), w.hidden);
    const Value m = norm(x);
    const Value gate = silu(project(m, w.inner));
    x = x + project(gate * project(m, w.inner), w.hidden);
  }
  return {"decoder", {{"x", x}}};
}

class Decoder {
 public:
  Decoder(std::unique_ptr<Backend> backend, const Widths& widths, const StepSize& most)
      : backend_(std::move(backend)), hidden_(widths.hidden), page_size_(backend_->device().page_size) {
    pages_each_ = static_cast<int>(ceil_div(most.past, page_size_));
    pages_.resize(std::size_t{1} * most.sequences * pages_each_);
    std::iota(pages_.rbegin(), pages_.rend(), 0);
    backend_->allocate_cache({kLayers, widths.kv_heads, widths.head_size, kType}, std::ssize(pages_));
    program_ = backend_->compile(optimise(decoder(widths), *backend_).graph, extents(most.sequences, most.tokens));
  }

  std::vector<std::byte> run(const StepSize& step) {
    std::vector<SequenceRow> rows;
    std::vector<std::int32_t> positions, slots;
    for (int sequence = 0; sequence < step.sequences; ++sequence) {
      rows.push_back({sequence * step.tokens, step.tokens, step.past, sequence * pages_each_});
      for (int position = step.past; position < step.past + step.tokens; ++position) {
        positions.push_back(position);
        slots.push_back(pages_[sequence * pages_each_ + position / page_size_] * page_size_ + position % page_size_);
      }
    }
    std::vector<float> x(slots.size() * hidden_);
    for (float& value : x) value = noise(++draws_);
    const auto named = [](const char* name, const auto& values) {
      return NamedBytes{name, std::as_bytes(std::span(values))};
    };
    const std::array inputs{named("x", x), named("positions", positions), named("slots", slots),
                            named("sequences", rows), named("pages", pages_)};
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
  std::int64_t hidden_;
  int page_size_;
  int pages_each_ = 0;
  std::vector<std::int32_t> pages_;
  std::uint64_t draws_ = 0;
};

// `most` has the most sequences, the most tokens in a step and the longest sequence.
void compare(const std::vector<std::string>& tiers, std::unique_ptr<Backend> judge, const Widths& widths,
             const StepSize& most, const std::vector<StepSize>& steps) {
  Decoder expected(std::move(judge), widths, most);
  std::vector<Decoder> tested;
  tested.reserve(tiers.size());
  for (const std::string& tier : tiers)
    tested.emplace_back(make_opencl_backend({.tier = tier, .build_ahead = false}), widths, most);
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

class OpenClDecoderBits : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Codes, OpenClDecoderBits, testing::Values(0, 4, 8));

TEST_P(OpenClDecoderBits, TiersAgreeAtRealWidths) {
  std::vector<std::string> tiers = opencl_tiers(0);
  tiers.pop_back();
  if (tiers.empty()) GTEST_SKIP() << "this device has only the portable tier";
  compare(tiers, make_opencl_backend({.tier = "portable", .build_ahead = false}), {3584, 18944, 28, 4, 128, GetParam()},
          {200, 2600, 2600},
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
