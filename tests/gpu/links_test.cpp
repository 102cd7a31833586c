// The host's arithmetic on links, which needs no device.
#include <gtest/gtest.h>

#include <random>

#include "gpu/steps/link_fusion.h"
#include "gpu/steps/split_product.h"

namespace windlass::gpu {
namespace {

constexpr int kWidth = 256;
constexpr Region kStream{.offset = 1}, kNextStream{.offset = 2}, kOperand{.offset = 3}, kGain{.offset = 4},
    kSquares{.offset = 5}, kElsewhere{.offset = 6};

Multiplication product(Region operand, Region out, bool has_residual, int rows = 8) {
  Multiplication link{.method = Method::persistent};
  link.product.record.shares = {.end_row = rows, .token_tile = 128};
  link.product.at[args::kProductOperand] = operand;
  link.epilogue.record = {
      .section_count = 1, .pairs = kWidth / 2, .has_residual = has_residual, .sections = {{.width = kWidth}}};
  link.epilogue.at[args::kFirstOutput] = out;
  return link;
}

PreparePhase prologue(Region from) {
  return {{.rows = 8,
           .width = kWidth,
           .from_type = code_of(DType::f32),
           .to_type = code_of(DType::bf16),
           .tiled = 1,
           .norm = args::kRmsNorm,
           .epsilon = 0.5F,
           .multiplier = 1},
          {from, kOperand, kGain}};
}

PreparePhase post_norm(Region from, Region to) {
  return {{.rows = 8, .width = kWidth, .norm = args::kRmsNorm, .has_residual = 1, .multiplier = 1}, {from, to}};
}

RoutePhase routing(Region logits, int rows) { return {{.rows = rows, .experts = kWidth}, {logits}}; }

std::vector<Link> deferred(const Link& first, const PreparePhase& norm,
                           const Multiplication& second = product(kOperand, kElsewhere, false)) {
  std::vector<Link> links{first, norm, second};
  defer_norms(links, kSquares);
  return links;
}

TEST(DeferredNorm, JoinsTwoProducts) {
  const std::vector<Link> links = deferred(product(kElsewhere, kStream, true), prologue(kStream));
  ASSERT_EQ(links.size(), 2);
  const EpiloguePhase& first = std::get<Multiplication>(links[0]).epilogue;
  const EpiloguePhase& second = std::get<Multiplication>(links[1]).epilogue;
  EXPECT_EQ(first.record.norm.begins, 1);
  EXPECT_EQ(first.at[args::kNextGain], kGain);
  EXPECT_EQ(first.at[args::kNextOperand], kOperand);
  EXPECT_EQ(second.at[args::kSquares], kSquares);
  EXPECT_EQ(second.record.norm.parts, kWidth / 128);
  EXPECT_EQ(second.record.norm.epsilon, 0.5F);
}

TEST(DeferredNorm, BeginsInASumOfExpertsOrANormAfterASublayer) {
  const Summation sum{{{.rows = 8}}, product(kElsewhere, kStream, true).epilogue};
  EXPECT_EQ(std::get<Summation>(deferred(sum, prologue(kStream))[0]).epilogue.record.norm.begins, 1);
  const std::vector<Link> links = deferred(post_norm(kElsewhere, kStream), prologue(kStream));
  ASSERT_EQ(links.size(), 2);
  EXPECT_EQ(std::get<PreparePhase>(links[0]).at[args::kPrepareNextOperand], kOperand);
  EXPECT_EQ(std::get<Multiplication>(links[1]).epilogue.record.norm.parts, 1);
}

TEST(DeferredNorm, StaysWhereItWouldBeWrong) {
  const Multiplication first = product(kElsewhere, kStream, true);
  EXPECT_EQ(deferred(first, prologue(kNextStream)).size(), 3) << "of other rows";
  EXPECT_EQ(deferred(product(kOperand, kStream, true), prologue(kStream)).size(), 3) << "over the first's own operand";
  EXPECT_EQ(deferred(first, prologue(kStream), product(kElsewhere, kNextStream, false)).size(), 3) << "for another";
  PreparePhase centring = prologue(kStream);
  centring.record.norm = args::kLayerNorm;
  EXPECT_EQ(deferred(first, centring).size(), 3);
}

TEST(KeptRows, NeedAWorkGroupForEachRowAndNoOtherReader) {
  const Multiplication router = product(kOperand, kStream, false);
  EXPECT_TRUE(can_keep_rows(router, routing(kStream, 8), 8));
  EXPECT_TRUE(can_keep_rows(router, post_norm(kStream, kNextStream), 8));
  EXPECT_TRUE(can_keep_rows(routing(kStream, 1), SortPhase{}, 8));
  EXPECT_TRUE(can_keep_rows(SortPhase{{.is_lone = 1}}, Dispatch{}, 8));
  EXPECT_FALSE(can_keep_rows(SortPhase{}, Dispatch{}, 8));
  EXPECT_FALSE(can_keep_rows(router, routing(kStream, 8), 7));
  EXPECT_FALSE(can_keep_rows(router, routing(kElsewhere, 8), 8));
  EXPECT_FALSE(can_keep_rows(product(kOperand, kStream, true), routing(kStream, 8), 8));
  EXPECT_FALSE(can_keep_rows(routing(kStream, 2), SortPhase{}, 8));
  Multiplication with_factor = router;
  with_factor.epilogue.record.factor_width = kWidth;
  EXPECT_FALSE(can_keep_rows(with_factor, post_norm(kStream, kNextStream), 8));
}

TEST(Shares, CoverEveryUnitWithTheGroupsGiven) {
  std::mt19937 random(1);
  for (int round = 0; round < 1000; ++round) {
    const auto upto = [&](int most) { return static_cast<int>(1 + random() % most); };
    const ProductShape shape{.weight_rows = kTileRows * upto(400), .depth = upto(300)};
    const int token_tile = 4 << upto(5);
    const int groups = upto(200);
    const int rows = upto(600);
    const args::Shares shares = share_out(shape, {.token_tile = token_tile}, groups, 0, rows);
    EXPECT_EQ(shares.iterations, shape.weight_rows / kTileRows * ceil_div(rows, token_tile) * shape.depth);
    EXPECT_GE(shares.share * groups, shares.iterations);
  }
}

TEST(ExpertTiles, HoldAnyRouting) {
  std::mt19937 random(1);
  for (int round = 0; round < 1000; ++round) {
    const int experts = static_cast<int>(1 + random() % 40);
    const int token_tile = 1 << random() % 8;
    std::int64_t choices = 0;
    std::int64_t tiles = 0;
    for (int expert = 0; expert < experts; ++expert) {
      const auto rows = static_cast<std::int64_t>(random() % 3 * token_tile + (round % 2 == 0 ? 1 : random() % 2));
      choices += rows;
      tiles += ceil_div(rows, token_tile);
    }
    const std::int64_t most = most_expert_tiles(choices, experts, token_tile);
    if (round % 2 == 0) {
      EXPECT_EQ(most, tiles) << "each expert ends in a tile of one row";
    }
    EXPECT_GE(most, tiles);
    EXPECT_LE(most * token_tile, most_sorted_rows(choices, experts));
  }
}

}  // namespace
}  // namespace windlass::gpu
