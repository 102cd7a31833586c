#include "model_runner/position_ids.h"

#include <gmock/gmock.h>

#include <cstring>
#include <set>

#include "model_runner/model.h"
#include "model_runner/sampler.h"
#include "model_runner/step_inputs.h"

namespace windlass {
namespace {

using Ids = std::vector<std::int32_t>;

Ids positions_of(int axes, const std::vector<MediaSpan>& media, int first, int count) {
  PositionIds ids(axes);
  ids.resize(count);
  SequencePositions(axes, media).write(first, count, ids, 0);
  Ids flat;
  for (int axis = 0; axis < axes; ++axis) flat.insert(flat.end(), ids.axis(axis).begin(), ids.axis(axis).end());
  return flat;
}

Ids input_of(const Run& run, std::string_view name) {
  const Bytes bytes = std::ranges::find(run.inputs, name, &NamedBytes::name)->bytes;
  Ids values(bytes.size() / sizeof(std::int32_t));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

const std::vector<MediaSpan> kTwoByThree{{.grid = {.height = 2, .width = 3}, .offset = 3}};

TEST(PositionIds, AnImageLiesOnItsGridAndTextResumesPastItsLongerSide) {
  EXPECT_EQ(positions_of(3, kTwoByThree, 0, 12), (Ids{0, 1, 2, 3, 3, 3, 3, 3, 3, 6, 7, 8,  //
                                                      0, 1, 2, 3, 3, 3, 4, 4, 4, 6, 7, 8,  //
                                                      0, 1, 2, 3, 4, 5, 3, 4, 5, 6, 7, 8}));
}

TEST(PositionIds, AChunkThatBeginsInsideAnImageSlicesAllAxesTogether) {
  EXPECT_EQ(positions_of(3, kTwoByThree, 7, 3), (Ids{3, 3, 6, 4, 4, 6, 4, 5, 6}));
  EXPECT_EQ(positions_of(3, kTwoByThree, 5, 1), (Ids{3, 3, 5}));
}

TEST(PositionIds, WithOneAxisImageTokensCountAsText) { EXPECT_EQ(positions_of(1, kTwoByThree, 7, 3), (Ids{7, 8, 9})); }

TEST(PositionIds, AdjacentImagesEachMoveTheCursor) {
  const std::vector<MediaSpan> media{{.grid = {.height = 2, .width = 2}, .offset = 0},
                                     {.grid = {.height = 3, .width = 1}, .offset = 4}};
  EXPECT_EQ(positions_of(3, media, 3, 5), (Ids{0, 2, 2, 2, 5, 1, 2, 3, 4, 5, 1, 2, 2, 2, 5}));
}

TEST(PositionIds, VideoTimeIsTruncatedAfterMultiplyingAndTextResumesPastIt) {
  const auto times = [](double step) {
    const Ids all = positions_of(3, {{.grid = {.frames = 4, .height = 1, .width = 1, .time_step = step}}}, 0, 5);
    return Ids(all.begin(), all.begin() + 5);
  };
  EXPECT_EQ(times(2), (Ids{0, 2, 4, 6, 7}));
  EXPECT_EQ(times(1), (Ids{0, 1, 2, 3, 4}));
  EXPECT_EQ(times(0.75), (Ids{0, 0, 1, 2, 3}));
}

TEST(StepInputs, ADecodeBatchedWithAnImagePrefillKeepsAxesSlotsAndPagesApart) {
  const SequencePositions decoding(3, kTwoByThree);
  const SequencePositions prefilling(3, std::vector<MediaSpan>{{.grid = {.height = 2, .width = 2}, .offset = 1}});
  const SamplingParams params;
  const std::vector<HeldBlocks> first_pages{{.blocks = {5, 2, 9, 11}}};
  const std::vector<HeldBlocks> second_pages{{.blocks = {0, 7}}};
  const Ids prompt{20, 21, 21, 21, 21, 22};
  const Ids rows{40, 41, 8, 9};
  const Plan plan{
      .chunks = {{.slot = 4, .past = 11, .count = 1, .cache = first_pages, .positions = &decoding, .draw = {&params}},
                 {.count = 6, .tokens = prompt, .cache = second_pages, .positions = &prefilling, .draw = {&params}}},
      .embeddings = {{2, rows}}};

  StepInputs inputs({.position_axes = 3, .cache = {.groups = {CacheGroup{}}}}, 4);
  const windlass::Run run = inputs.build(plan, {});
  EXPECT_EQ(input_of(run, port::kPositions), (Ids{8, 0, 1, 1, 1, 1, 3,  //
                                                  8, 0, 1, 1, 2, 2, 3,  //
                                                  8, 0, 1, 2, 1, 2, 3}));
  EXPECT_EQ(input_of(run, port::kTokens), (Ids{-5, 20, 21, 21, 21, 21, 22}));
  EXPECT_EQ(input_of(run, port::kSlots), (Ids{39, 0, 1, 2, 3, 28, 29}));
  EXPECT_EQ(input_of(run, port::kSequences), (Ids{0, 1, 11, 0, 1, 6, 0, 3}));
  EXPECT_EQ(input_of(run, port::kPages), (Ids{5, 2, 9, 0, 7}));
  EXPECT_EQ(input_of(run, port::kLogitRows), (Ids{0, 6}));
  EXPECT_EQ(input_of(run, port::kEmbeddingRows), (Ids{-1, -1, 40, 41, 8, 9, -1}));
  EXPECT_EQ(run.extents[Symbol::tokens], 7);
}

TEST(KeyedUniform, IsUniformAlongEachOfItsKeys) {
  constexpr int kDraws = 16000;
  for (int key = 0; key < 3; ++key) {
    std::array<int, 16> bins{};
    for (int i = 0; i < kDraws; ++i) {
      ++bins.at(static_cast<int>(16 * keyed_uniform(key == 0 ? i : 0, key == 1 ? i : 0, key == 2 ? i : 0)));
    }
    EXPECT_THAT(bins, testing::Each(testing::AllOf(testing::Gt(880), testing::Lt(1120)))) << "key " << key;
  }
}

TEST(KeyedUniform, SwappingKeysGivesAnotherDraw) {
  std::set<float> draws;
  for (int i = 0; i < 125; ++i) draws.insert(keyed_uniform(i % 5, i / 5 % 5, i / 25));
  EXPECT_EQ(draws.size(), 125);
}

}  // namespace
}  // namespace windlass
