#include <gtest/gtest.h>

#include "tests/scheduler/rig.h"

namespace windlass::test {
namespace {

Request input_of(int length) {
  Request request{.pooling = PoolingParams{}};
  for (int index = 0; index < length; ++index) request.prompt.push_back(5 + (index * 37 + 11) % 90);
  return request;
}

TEST(EnginePooling, ADecodersVectorDoesNotDependOnChunksNeighboursOrTheCache) {
  Rig whole({.engine = {.enable_prefix_caching = false}, .convert = "embed"});
  Rig chunked({.engine = {.max_num_seqs = 3, .max_num_batched_tokens = 7}, .depth = 2, .convert = "embed"});
  std::vector<RequestId> tickets;
  const std::vector lengths{40, 1, 17, 33, 2, 64};
  tickets.reserve(lengths.size());
  for (const int length : lengths) tickets.push_back(chunked.submit(input_of(length)));
  for (std::size_t index = 0; index < lengths.size(); ++index) {
    const Answer expected = whole.ask(input_of(lengths[index]));
    ASSERT_FALSE(expected.pooled.empty());
    EXPECT_EQ(chunked.wait(tickets[index]), expected);
  }
  EXPECT_NE(chunked.wait(tickets[0]).pooled, chunked.wait(tickets[2]).pooled);
  EXPECT_GT(chunked.settle().prefix_hit_tokens, 0);
}

TEST(EnginePooling, AnInputMayFillTheContext) {
  Rig rig({.engine = {.max_model_len = 32}, .convert = "embed"});
  EXPECT_EQ(rig.ask(input_of(32)).finish, FinishReason::stop);
  EXPECT_THROW(rig.submit(input_of(33)), InvalidInput);
}

TEST(EnginePooling, AModelGeneratesOrPools) {
  EXPECT_THROW(Rig({.convert = "embed"}).submit({.prompt = {1}}), InvalidInput);
  EXPECT_THROW(Rig().submit(input_of(1)), InvalidInput);
}

}  // namespace
}  // namespace windlass::test
