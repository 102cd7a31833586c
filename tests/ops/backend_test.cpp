#include <gmock/gmock.h>

#include <cmath>
#include <cstring>
#include <numeric>
#include <random>
#include <utility>

#include "graph/build.h"
#include "graph/conformance/conformance.h"
#include "ops/cpu_backend.h"
#include "ops/instruction_sets.h"

namespace windlass {
namespace {

constexpr std::int64_t kWidth = 100;
constexpr std::int64_t kHeads = 7;
constexpr std::int64_t kHeadSize = 80;
constexpr std::int64_t kHidden = 75;
constexpr int kTokens = 300;  // more than one span of keys
constexpr int kPages = 20;    // for each sequence
constexpr int kWideHead = 336;
constexpr int kWindow = 37;
constexpr int kPictureTokens = 14;
constexpr int kKeySize = 32;
constexpr int kValueSize = 84;  // whole strips of vectors, a vector, and part of one
constexpr int kStatePages = 5;

const std::array<Encoding, 16> kEncodings{{{DType::f32},
                                           {DType::f16},
                                           {DType::bf16},
                                           {.type = DType::bf16, .coding = coding::kQ8, .integer_products = true},
                                           {.type = DType::bf16, .coding = coding::kQ4, .integer_products = true},
                                           {.type = DType::f16, .coding = coding::kQ4},
                                           {DType::bf16, coding::kQ4Offset, true},
                                           {DType::bf16, coding::kQ5, true},
                                           {DType::bf16, coding::kQ5Offset, true},
                                           {DType::bf16, coding::kQ6Halves, true},
                                           {DType::bf16, coding::table(Levels::fp4), true},
                                           {DType::bf16, coding::table(Levels::fp4, 16), true},
                                           {DType::bf16, coding::table(Levels::nonlinear), true},
                                           {DType::bf16, coding::kQ4OffsetHalves, true},
                                           {DType::f16, coding::kQ4, false, true},
                                           {DType::bf16, coding::kFp8}}};

std::vector<float> random_values(std::int64_t count, unsigned seed, float deviation = 1) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

Weight random_weight(std::int64_t rows, std::int64_t columns, const Encoding& encoding) {
  return Weight::from_values("w", rows, columns, encoding, random_values(rows * columns, rows + columns, 0.2F));
}

Value list(const char* name, Shape shape) { return input(name, {DType::i32, std::move(shape)}); }

// Few rows reach an expert in some chunks, and more than a block holds in others.
Value mixture(const Value& x, const op::Norm& norm, const Encoding& encoding) {
  constexpr int kExperts = 5;
  const Routing routing =
      route({.top_k = 3, .normalise = true}, linear(x, random_weight(kExperts, kWidth, {encoding.type}), DType::f32));
  const op::Linear up{.weight = random_weight(2 * kExperts * kHidden, kWidth, encoding),
                      .norm = norm,
                      .activation = Activation::silu,
                      .gated = true};
  const Value y = expert_linear(fused_expert_linear({kExperts, up}, x, routing.choices), routing.choices,
                                random_weight(kExperts * kWidth, kHidden, encoding), kExperts, DType::f32);
  return fused_norm(norm, expert_sum({}, y, routing.weights, x), x);
}

// A fused decoder layer and a mixture of experts, between an embedding and the same table as output head.
Graph layer_graph(const Encoding& encoding) {
  const Weight table = random_weight(kTokens, kWidth, encoding);
  const op::Norm norm{.epsilon = 1e-6F, .gain = random_weight(kWidth, 1, {})};
  const op::Norm head_norm{.epsilon = 1e-6F, .gain = random_weight(kHeadSize, 1, {})};
  const Value x = embed(table, list("ids", {Symbol::tokens}));
  const Angles angles = rope_tables({random_values(kHeadSize / 2, 1), std::vector<int>(kHeadSize / 2)},
                                    list("positions", {1, Symbol::tokens}));
  const std::vector<Value> qkv = fused_linear({.weight = random_weight((kHeads + 2) * kHeadSize, kWidth, encoding),
                                               .norm = norm,
                                               .rope = op::Rope{Pairing::rotate_half, kHeadSize, kHeadSize / 2},
                                               .head_size = kHeadSize,
                                               .sections = {{kHeads * kHeadSize, true, {}, head_norm},
                                                            {kHeadSize, true, op::CacheWrite{0, CachePart::keys}},
                                                            {kHeadSize, false, op::CacheWrite{0, CachePart::values}}}},
                                              {.x = x, .angles = angles, .slots = list("slots", {Symbol::tokens})});
  const Value seen = paged_attention({.scale = 0.5F}, split_heads(qkv[0], kHeadSize), qkv[1], qkv[2],
                                     list("sequences", {Symbol::sequences, 4}), list("pages", {2 * kPages}));
  const Value y = fused_linear({.weight = random_weight(kWidth, kHeads * kHeadSize, encoding)},
                               {.x = flatten(seen, 1), .residual = x})[0];
  const Value gated = fused_linear({.weight = random_weight(2 * kHidden, kWidth, encoding),
                                    .norm = norm,
                                    .activation = Activation::silu,
                                    .gated = true},
                                   {.x = y})[0];
  const Value z = fused_linear({.weight = random_weight(kWidth, kHidden, encoding)}, {.x = gated, .residual = y})[0];
  return {"layer", {{"logits", linear(mixture(z, norm, encoding), table, encoding.type)}}};
}

// Attention with a window, sinks, a growing scale and pictures, on a wide head; then Gated DeltaNet.
Graph hybrid_graph(const Encoding& encoding) {
  const Value x = embed(random_weight(kTokens, kWidth, encoding), list("ids", {Symbol::tokens}));
  const auto project = [&](const Value& from, std::int64_t width) {
    return linear(from, random_weight(width, from.type().width(), encoding), encoding.type);
  };
  const Value slots = list("slots", {Symbol::tokens});
  const Value keys = project(x, kWideHead);
  const Value seen = paged_attention(
      {.scale = 0.1F, .window = kWindow, .sinks = random_weight(3, 1, {}), .growth = op::ScoreGrowth{0.1F, 70}},
      split_heads(project(x, 3 * kWideHead), kWideHead), cache_write({0, CachePart::keys}, keys, slots),
      cache_write({0, CachePart::values}, silu(keys), slots), list("sequences", {Symbol::sequences, 4}),
      list("pages", {2 * kPages}), list("key_ends", {Symbol::tokens}));
  const Value y = x + project(flatten(seen, 1), kWidth);
  const std::int64_t channels = 4 * kKeySize + 4 * kValueSize;
  const Value recalled = gated_delta({.layer = 1,
                                      .key_heads = 2,
                                      .key_size = kKeySize,
                                      .taps = random_weight(channels, 4, {}),
                                      .log_decay = random_weight(4, 1, {}),
                                      .step_bias = Weight::from_values("bias", 4, 1, {}, {-6, -3, 0, 2}),
                                      .norm = {.epsilon = 1e-6F, .gain = random_weight(kValueSize, 1, {})}},
                                     {project(y, channels), project(y, 4 * kValueSize), project(y, 4), project(y, 4),
                                      list("states", {Symbol::sequences, 4}), list("state_pages", {3 * kStatePages})});
  return {"hybrid", {{"logits", project(concat({y, recalled}, 1), kTokens)}}};
}

struct TestModel {
  Graph graph;
  CacheLayout cache;
  int window = kTokens;
  std::vector<int> picture_starts{};
};

TestModel plain_model(const Encoding& encoding) {
  return {layer_graph(encoding), CacheShape{1, 1, kHeadSize, encoding.type}};
}

TestModel hybrid_model(DType type) {
  CacheLayout cache(CacheShape{2, 1, kWideHead, type});
  const auto block_floats = static_cast<std::int64_t>(cache.layers[0].page.bytes(cpu::kPageTokens) / sizeof(float));
  cache.layers[1].page = {.state_floats = kKeySize * kValueSize};
  cache.layers[1].pages_per_block = static_cast<int>(block_floats / (kKeySize * kValueSize));
  return {hybrid_graph({type}), cache, kWindow, {20, 250}};
}

// The position after a token, or after the picture that it is part of.
int key_end(const TestModel& model, int position) {
  const auto holds = [&](int start) { return position >= start && position < start + kPictureTokens; };
  const auto picture = std::ranges::find_if(model.picture_starts, holds);
  return picture == model.picture_starts.end() ? position + 1 : *picture + kPictureTokens;
}

Extents extents_of(std::int64_t tokens, std::int64_t sequences) {
  Extents extents;
  extents[Symbol::tokens] = tokens;
  extents[Symbol::sequences] = sequences;
  return extents;
}

// The logits of one sequence, fed in chunks of up to `most`, behind up to `most_others` tokens of another. Its state
// moves at random between two places, as it does when a snapshot is taken.
std::vector<std::byte> run_sequence(Backend& backend, const TestModel& model, int most, int most_others) {
  backend.allocate_cache(model.cache, 2 * kPages);
  const auto program = backend.compile(model.graph, extents_of(2 * kTokens, 2));
  std::mt19937 random(most);
  const auto shuffled = [&](int count) {
    std::vector<std::int32_t> numbers(count);
    std::iota(numbers.begin(), numbers.end(), 0);
    std::ranges::shuffle(numbers, random);
    return numbers;
  };
  std::vector<std::int32_t> pages = shuffled(2 * kPages);
  const std::vector<std::int32_t> state_pages = shuffled(3 * kStatePages);

  std::vector<std::byte> logits;
  for (int past = 0, state = StateRow::kZeros; past < kTokens;) {
    const int wanted = most == kTokens ? most : std::min<int>(1 + random() % most, kTokens - past);
    const int count = key_end(model, past + wanted - 1) - past;
    const int others = random() % (most_others + 1);
    const int source = std::exchange(state, random() % 2 * kStatePages);
    std::vector<SequenceRow> sequences{{others, count, past, 0}};
    std::vector<StateRow> states{{others, count, source, state}};
    if (others > 0) {
      sequences.insert(sequences.begin(), {0, others, 0, kPages});
      states.insert(states.begin(), {0, others, StateRow::kZeros, 2 * kStatePages});
    }
    // Reading a page behind the window would fault.
    std::fill_n(pages.begin(), (past + 1 - model.window) / cpu::kPageTokens, std::numeric_limits<std::int32_t>::max());
    std::vector<std::int32_t> positions;
    std::vector<std::int32_t> key_ends;
    std::vector<std::int32_t> slots;
    for (const SequenceRow& row : sequences) {
      for (int position = row.past; position < row.past + row.tokens; ++position) {
        positions.push_back(position);
        key_ends.push_back(std::min(key_end(model, position), row.past + row.tokens));
        slots.push_back(pages[row.first_page + position / cpu::kPageTokens] * cpu::kPageTokens +
                        position % cpu::kPageTokens);
      }
    }
    const auto bytes = [](const auto& values) { return std::as_bytes(std::span(values)); };
    const std::vector<NamedBytes> inputs{{"ids", bytes(positions)},       {"positions", bytes(positions)},
                                         {"key_ends", bytes(key_ends)},   {"slots", bytes(slots)},
                                         {"sequences", bytes(sequences)}, {"pages", bytes(pages)},
                                         {"states", bytes(states)},       {"state_pages", bytes(state_pages)}};
    program->enqueue({extents_of(others + count, std::ssize(sequences)), inputs});
    const Bytes own = program->collect()[0].last(count * kTokens * sizeof(float));
    logits.insert(logits.end(), own.begin(), own.end());
    past += count;
  }
  return logits;
}

class EachInstructionSet : public testing::TestWithParam<cpu::InstructionSet> {
 protected:
  static std::unique_ptr<Backend> backend(int threads) {
    return make_cpu_backend({threads, std::string(GetParam().name)});
  }

  static void expect_same_bits(const TestModel& model) {
    const std::vector<std::byte> whole = run_sequence(*backend(1), model, kTokens, 0);
    const std::span logits(reinterpret_cast<const float*>(whole.data()), whole.size() / sizeof(float));
    EXPECT_TRUE(std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }));
    EXPECT_TRUE(whole == run_sequence(*backend(2), model, 1, 0));
    EXPECT_TRUE(whole == run_sequence(*backend(1), model, 3, 2));
    EXPECT_TRUE(whole == run_sequence(*backend(5), model, 70, 40));
  }
};

TEST_P(EachInstructionSet, AgreesWithTheReference) {
  const std::vector<CheckResult> results = check_conformance(*backend(3));
  EXPECT_FALSE(results.empty());
  for (const CheckResult& result : results)
    EXPECT_TRUE(result.passed()) << result.name << ": " << result.failure << result.declined;
}

TEST_P(EachInstructionSet, GivesTheSameBitsWhateverTheChunksNeighboursAndThreads) {
  for (const Encoding& encoding : kEncodings) {
    SCOPED_TRACE(to_string(encoding));
    expect_same_bits(plain_model(encoding));
  }
}

TEST_P(EachInstructionSet, GivesTheSameBitsWithWindowsSinksPicturesAndRecurrence) {
  for (const DType type : {DType::f32, DType::f16, DType::bf16}) {
    SCOPED_TRACE(name_of(type));
    expect_same_bits(hybrid_model(type));
  }
}

std::vector<float> product_of(Backend& backend, const Weight& weight, const std::vector<float>& x) {
  const TensorType type{DType::f32, {std::ssize(x) / weight.columns(), weight.columns()}};
  const auto program = backend.compile({"product", {{"y", linear(input("x", type), weight, DType::f32)}}}, {});
  const std::vector<NamedBytes> inputs{{"x", std::as_bytes(std::span(x))}};
  program->enqueue({{}, inputs});
  const Bytes bytes = program->collect()[0];
  std::vector<float> y(bytes.size() / sizeof(float));
  std::memcpy(y.data(), bytes.data(), bytes.size());
  return y;
}

TEST_P(EachInstructionSet, RoundsActivationsToWithinOnePercent) {
  const std::vector<float> x = random_values(9 * 512, 1);
  for (const int bits : {8, 4}) {
    const auto exact =
        product_of(*backend(1), random_weight(64, 512, {.coding = bits == 8 ? coding::kQ8 : coding::kQ4}), x);
    const auto rounded = product_of(
        *backend(1),
        random_weight(64, 512, {.coding = bits == 8 ? coding::kQ8 : coding::kQ4, .integer_products = true}), x);
    double error = 0;
    for (std::size_t i = 0; i < exact.size(); ++i) error += (rounded[i] - exact[i]) * (rounded[i] - exact[i]);
    EXPECT_GT(error, 0);
    EXPECT_LT(std::sqrt(error / std::inner_product(exact.begin(), exact.end(), exact.begin(), 0.0)), 0.01);
  }
}

TEST_P(EachInstructionSet, KeepsSixteenBitsOfActivationsForWeightOnlyCodes) {
  for (const Coding& coding : {coding::kQ8, coding::kQ4, coding::grouped(coding::kQ4, 128)}) {
    for (const int rows : {1, 2, 9}) {
      const std::vector<float> x = random_values(rows * 512, 1);
      const auto exact = product_of(*backend(1), random_weight(250, 512, {.coding = coding}), x);
      const auto rounded =
          product_of(*backend(1), random_weight(250, 512, {.coding = coding, .wide_integer_products = true}), x);
      double error = 0;
      for (std::size_t i = 0; i < exact.size(); ++i) error += (rounded[i] - exact[i]) * (rounded[i] - exact[i]);
      EXPECT_LT(std::sqrt(error / std::inner_product(exact.begin(), exact.end(), exact.begin(), 0.0)), 0x1p-14);
    }
  }
}

TEST_P(EachInstructionSet, KeepsZerosAndNonFiniteActivationsThroughIntegerProducts) {
  std::vector<float> x(3 * 64);
  x[64 + 40] = NAN;
  x[128 + 3] = -INFINITY;
  for (const int bits : {8, 4}) {
    const auto y = product_of(
        *backend(1), random_weight(20, 64, {.coding = bits == 8 ? coding::kQ8 : coding::kQ4, .integer_products = true}),
        x);
    for (std::size_t i = 0; i < y.size(); ++i) EXPECT_TRUE(i < 20 ? y[i] == 0 : !std::isfinite(y[i])) << i;
  }
}

// Self-attention within segments of 1, 97 and 205 tokens. The product before it only marks its input as rounded.
std::vector<float> attended(Backend& backend, const std::vector<float>& x, std::int64_t head_size, bool integers) {
  const std::int64_t width = 2 * head_size;
  const std::vector<SegmentRow> segments{{0, 1}, {1, 97}, {98, 205}};
  const Value rows = input("x", {DType::f32, {303, width}});
  const auto heads = [&](const Value& value) { return reshape(value, {303, 2, head_size}); };
  const Weight zeros =
      Weight::from_values("zeros", width, 1, {DType::f32, coding::kQ8, integers}, std::vector<float>(width));
  const Value q = linear(input("unused", {DType::f32, {303, 1}}), zeros, DType::f32) + rows;
  const Value seen = segment_attention({0.1F / std::sqrt(static_cast<float>(head_size))}, heads(q), heads(rows),
                                       heads(rows), list("segments", {3, 2}));
  const auto program = backend.compile({"segments", {{"y", seen}}}, {});
  const std::vector<float> unused(303);
  const std::vector<NamedBytes> inputs{{"x", std::as_bytes(std::span(x))},
                                       {"unused", std::as_bytes(std::span(unused))},
                                       {"segments", std::as_bytes(std::span(segments))}};
  program->enqueue({{}, inputs});
  std::vector<float> y(x.size());
  std::memcpy(y.data(), program->collect()[0].data(), y.size() * sizeof(float));
  return y;
}

TEST_P(EachInstructionSet, AttendsAfterIntegerProductsToWithinAQuarterOfAPercent) {
  for (const std::int64_t head_size : {64, 72, 128, 512}) {
    // Equal values at full scale would overflow a sum that had too few bits to spare.
    for (const std::vector<float>& x :
         {random_values(606 * head_size, 1, head_size > 128 ? 1 : 2), std::vector<float>(606 * head_size, -3)}) {
      const std::vector<float> exact = attended(*backend(1), x, head_size, false);
      const std::vector<float> rounded = attended(*backend(1), x, head_size, true);
      EXPECT_EQ(attended(*backend(3), x, head_size, true), rounded);
      double error = 0;
      for (std::size_t i = 0; i < exact.size(); ++i) error += (rounded[i] - exact[i]) * (rounded[i] - exact[i]);
      EXPECT_LT(std::sqrt(error / std::inner_product(exact.begin(), exact.end(), exact.begin(), 0.0)), 0.0025)
          << head_size;
    }
  }
}

TEST_P(EachInstructionSet, KeepsANonFiniteKeyWithinItsSegmentAndHead) {
  for (const float poison : {NAN, INFINITY}) {
    std::vector<float> x = random_values(303 * 128, 1);
    x[200 * 128 + 5] = poison;
    const std::vector<float> y = attended(*backend(1), x, 64, true);
    for (std::size_t i = 0; i < y.size(); ++i) {
      const bool shares_the_key = i / 128 >= 98 && i % 128 < 64;
      if (!shares_the_key || i % 128 == 5) {
        ASSERT_EQ(std::isfinite(y[i]), !shares_the_key) << i;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, EachInstructionSet, testing::ValuesIn(cpu::usable_instruction_sets()),
                         [](const auto& set) { return std::string(set.param.name); });

TEST(CpuBackend, NamesTheUsableInstructionSetsWhenGivenAnother) {
  EXPECT_THAT([] { make_cpu_backend({.instruction_set = "mmx"}); },
              testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("baseline")));
}

#if defined(__x86_64__)
TEST(CpuBackend, MultipliesInBf16ByDefaultOnlyOnAmd) {
  const bool is_faster = __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16");
  EXPECT_EQ(cpu::choose_instruction_set("").name == "avx512_bf16", is_faster);
}
#endif

TEST(CpuBackend, PacksAWeightOnceAndFreesItWithItsLastProgram) {
  const auto backend = make_cpu_backend({.threads = 1});
  const Weight table = random_weight(1024, 512, {DType::bf16});
  const std::size_t table_bytes = 1024 * 512 * 2;
  const Value x = embed(table, input("ids", {DType::i32, {1}}));
  const Graph graph("tied", {{"logits", linear(x, table, DType::f32)}});
  auto first = backend->compile(graph, {});
  auto second = backend->compile(graph, {});
  const std::size_t with_programs = backend->memory().used;
  first.reset();
  second.reset();
  EXPECT_NEAR(with_programs - backend->memory().used, table_bytes, 0.1 * table_bytes);
}

TEST(CpuBackend, RefusesToCompileAnAttributeThatItDoesNotRun) {
  const Value order = input("order", {DType::order, {}});
  const Value seen = paged_attention({.cache_group = 1}, input("q", {DType::f32, {1, 1, 8}}), order, order,
                                     input("sequences", {DType::i32, {1, 4}}), input("pages", {DType::i32, {1}}));
  const auto backend = make_cpu_backend({.threads = 1});
  const Graph graph("group", {{"seen", seen}});
  EXPECT_FALSE(backend->supports(*seen.node));
  EXPECT_THAT([&] { backend->compile(graph, {}); },
              testing::ThrowsMessage<GraphError>(testing::HasSubstr("PagedAttention with cache_group")));
}

TEST(CpuBackend, RefusesEncodingsThatChangeWithinASection) {
  const Weight mixed = Weight::stack(
      std::array{random_weight(40, 64, {DType::f32, coding::kQ4}), random_weight(56, 64, {DType::f32, coding::kQ8})});
  const Value x = input("x", {DType::f32, {1, 64}});
  const auto backend = make_cpu_backend({.threads = 1});
  const auto supports = [&](const op::Linear& op) { return backend->supports(*fused_linear(op, {x}).front().node); };
  EXPECT_TRUE(supports({.weight = mixed, .sections = {{40}, {56}}}));
  EXPECT_TRUE(supports({.weight = mixed, .sections = {{8}, {32}, {56}}}));
  EXPECT_FALSE(supports({.weight = mixed, .sections = {{56}, {40}}}));
  EXPECT_FALSE(supports({.weight = mixed, .activation = Activation::silu, .gated = true}));
  EXPECT_THROW(backend->compile(Graph("mixed", {{"y", linear(x, mixed, DType::f32)}}), {}), GraphError);
}

TEST(CpuBackend, RefusesARunBeyondItsBounds) {
  const auto backend = make_cpu_backend({.threads = 1});
  const Graph graph("negate", {{"y", negate(input("x", {DType::f32, {Symbol::tokens}}))}});
  const std::vector<float> x(5);
  const std::vector<NamedBytes> inputs{{"x", std::as_bytes(std::span(x))}};
  EXPECT_THROW(backend->compile(graph, extents_of(4, 0))->enqueue({extents_of(5, 0), inputs}), GraphError);
}

}  // namespace
}  // namespace windlass
