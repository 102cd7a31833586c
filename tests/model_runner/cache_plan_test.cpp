#include "model_runner/cache_plan.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

namespace windlass {
namespace {

// Every `period`-th layer is `rare`.
std::vector<LayerMemory> layers_of(int count, int period, const LayerMemory& common, const LayerMemory& rare) {
  std::vector layers(count, common);
  for (int index = period - 1; index < count; index += period) layers[index] = rare;
  return layers;
}

TEST(CachePlan, LayersOfOneKindHaveALaneEach) {
  const CachePlan plan = plan_cache(std::vector<LayerMemory>(28, {.page = {4, 128, DType::bf16}}));
  EXPECT_EQ(plan.layout.lanes, 28);
  ASSERT_EQ(plan.groups.size(), 1);
  EXPECT_EQ(plan.groups[0].blocks, 1);
  EXPECT_EQ(plan.block_bytes, 16 * plan.bytes_per_token());
}

TEST(CachePlan, ALongSequenceOfGemma4HoldsLittleOfItsWindowedLayers) {
  const CachePlan plan =
      plan_cache(layers_of(60, 6, {.page = {16, 256, DType::bf16}, .window = 1024}, {.page = {4, 512, DType::bf16}}));
  EXPECT_EQ(plan.bytes_per_token(), 880 << 10);
  EXPECT_EQ(peak_blocks(plan.groups, 32768, 1, 16) * plan.block_bytes, (32768ULL * 80 + 1040ULL * 800) << 10);
}

TEST(CachePlan, NoTwoLayersShareAPageAndLittleIsWasted) {
  std::minstd_rand random(1);
  const auto between = [&](int least, int most) { return least + static_cast<int>(random() % (most - least + 1)); };
  for (int trial = 0; trial < 300; ++trial) {
    const LayerMemory full{.page = {1 << between(0, 2), 256, DType::bf16}};
    const LayerMemory window{.page = {1 << between(0, 2), 256, DType::bf16}, .window = 128};
    const LayerMemory state{.page = {.state_floats = 16384}, .state_pages = between(9, 50)};
    const int period = between(2, 6);
    const std::vector<LayerMemory> layers =
        layers_of(period * between(8, 16), period, trial % 2 ? window : state, full);
    const CachePlan plan = plan_cache(layers);
    EXPECT_EQ(plan.layout.lanes * plan.layout.lane_block_bytes([](const PageShape& page) { return page.bytes(16); }),
              plan.block_bytes);

    std::set<std::array<int, 3>> pages;  // table, lane and place
    for (std::size_t index = 0; index < layers.size(); ++index) {
      const CacheLayer& layer = plan.layout.layers[index];
      const CacheGroup& group = plan.groups[layers[index] == full ? 1 : 0];
      const int count = std::max(1, layers[index].state_pages);
      const int first = layer.place + layer.first_state_page;
      ASSERT_LE(first + count, group.pages_per_block * (group.is_state ? group.blocks : 1));
      ASSERT_LT(plan.tables[index] - group.first_table, group.tables());
      for (int page = first; page < first + count; ++page)
        ASSERT_TRUE(pages.insert({plan.tables[index], layer.lane, page}).second);
    }
    for (const CacheGroup& group : plan.groups) {
      EXPECT_GE(group.bytes * (group.is_state ? 1 : 16) * 4, group.blocks * plan.block_bytes * 3);
    }
  }
}

}  // namespace
}  // namespace windlass
