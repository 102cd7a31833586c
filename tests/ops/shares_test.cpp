#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "graph/build.h"
#include "graph/divisible.h"
#include "graph/sampling.h"
#include "ops/cpu_backend.h"

namespace windlass {
namespace {

constexpr std::int64_t kRows = 301;
constexpr std::int64_t kSharedWidth = 160;

std::vector<float> random_values(std::int64_t count) {
  std::mt19937 random(count);
  std::vector<float> values(count);
  std::ranges::generate(values, [&] { return std::normal_distribution<float>(0, 0.3F)(random); });
  return values;
}

Graph tower_layer() {
  const Weight weight =
      Weight::from_values("w", kSharedWidth, kSharedWidth, {DType::bf16}, random_values(kSharedWidth * kSharedWidth));
  const Value x = input("x", {DType::f32, {Symbol::cells, kSharedWidth}});
  const Value heads = split_heads(linear(x + x, weight, DType::f32), kSharedWidth / 2);
  const Value segments = input("segments", {DType::i32, {Symbol::windows, kWordsOf<SegmentRow>}});
  const Value seen = flatten(segment_attention({0.1F, DType::f32}, heads, heads, heads, segments), 1);
  return {"tower", {{.name = "y", .value = x + linear(seen, weight, DType::f32)}}};
}

TEST(CpuProgram, GivesTheSameBitsInAnyNumberOfSharesWithOtherRunsInBetween) {
  const std::vector<float> x = random_values(kRows * kSharedWidth);
  const std::vector<float> other = random_values(kRows * kSharedWidth + 1);
  const std::vector<SegmentRow> segments{{0, 37}, {37, 260}, {297, 4}};
  const Bytes segment_bytes = std::as_bytes(std::span(segments));
  const std::array<NamedBytes, 2> inputs{{{"x", std::as_bytes(std::span(x))}, {"segments", segment_bytes}}};
  const std::array<NamedBytes, 2> others{{{"x", std::as_bytes(std::span(other).subspan(1))}, inputs[1]}};
  Extents extents;
  extents[Symbol::cells] = kRows;
  extents[Symbol::windows] = std::ssize(segments);

  const auto backend = make_cpu_backend({.threads = 2});
  const auto whole = backend->compile(tower_layer(), extents);
  whole->enqueue({extents, inputs});
  const Bytes result = whole->collect().front();
  const std::vector<std::byte> expected(result.begin(), result.end());
  for (const int shares : {1, 2, 7, 60}) {
    const auto program = backend->compile(tower_layer(), extents);
    for (int share = 0; share < shares; ++share) {
      dynamic_cast<DivisibleProgram&>(*program).enqueue_shares({extents, inputs, share, share + 1}, shares);
      whole->enqueue({extents, others});
    }
    EXPECT_TRUE(std::ranges::equal(program->collect().front(), expected)) << shares;
  }
}

}  // namespace
}  // namespace windlass
