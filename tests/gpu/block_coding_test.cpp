#include "gpu/layout/block_coding.h"

#include <gtest/gtest.h>

namespace windlass::gpu {
namespace {

using namespace coding;

std::optional<BlockCoding> joint_coding(const Coding& first, const Coding& second) {
  const auto rows_of = [](const Coding& coding) { return Weight("w", 1, 128, {DType::bf16, coding}, nullptr); };
  return block_coding_of(Weight::stack(std::array{rows_of(first), rows_of(second)}));
}

TEST(BlockCoding, TakesNoMoreThanTheEncodingsOwnBits) {
  for (const Coding& coding : kAll) {
    EXPECT_EQ(block_coding_of(coding).block_bytes(), (128 * Encoding{DType::bf16, coding}.row_bytes(64)))
        << to_string(coding);
  }
  EXPECT_EQ(block_coding_of(kFp8In128).block_bytes(), 128 * 66);
}

TEST(BlockCoding, MixedRowsGetTheNarrowestThatHoldsThem) {
  EXPECT_EQ(joint_coding(kQ4Offset, kQ6Halves), (BlockCoding{6, 4, Levels::integers, Zeros::fractional}));
  EXPECT_EQ(joint_coding(kQ4Offset, kQ5Offset), block_coding_of(kQ5Offset));
  EXPECT_EQ(joint_coding(kQ5, kQ4Offset), (BlockCoding{6, 2, Levels::integers, Zeros::fractional}));
  EXPECT_EQ(joint_coding(kQ4, table(Levels::fp4)), block_coding_of(kQ5));
  EXPECT_EQ(joint_coding(kQ5, kQ8), block_coding_of(kQ8));
  EXPECT_EQ(joint_coding(grouped(kQ4, 128), kQ4), block_coding_of(kQ4));
  EXPECT_EQ(joint_coding(kFp8In128, kFp8), block_coding_of(kFp8));
}

TEST(BlockCoding, Fp8JoinsNothingElse) { EXPECT_EQ(joint_coding(kQ8, kFp8), std::nullopt); }

}  // namespace
}  // namespace windlass::gpu
