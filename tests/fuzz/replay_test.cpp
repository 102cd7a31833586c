#include <gtest/gtest.h>

#include <filesystem>
#include <random>

#include "server/support/json.h"
#include "tests/fuzz/targets/targets.h"

namespace windlass::fuzz {
namespace {

class Corpus : public testing::TestWithParam<Target> {};

TEST_P(Corpus, KeepsEveryPromise) {
  int files = 0;
  for (const auto& entry : std::filesystem::directory_iterator("tests/fuzz/corpus/" + std::string(GetParam().name))) {
    EXPECT_NO_THROW(GetParam().run(read_file(entry.path()))) << entry.path();
    ++files;
  }
  EXPECT_GT(files, 0);
}

TEST(Safetensors, ADeepHeaderIsRefused) {
  const std::size_t depth = 200'000;
  EXPECT_NO_THROW(safetensors(R"({"w": {"shape": )" + std::string(depth, '[') + std::string(depth, ']') + "}}"));
}

TEST(Gguf, AnyChangeToAHeaderIsReadOrRefused) {
  const std::string whole = read_file("tests/fuzz/corpus/gguf/llama.gguf");
  std::mt19937 random(1);
  for (int trial = 0; trial < 1000; ++trial) {
    std::string changed = whole;
    changed[random() % (whole.find("ffn_down") + 64)] = static_cast<char>(random() % 2 == 0 ? random() : random() % 4);
    EXPECT_NO_THROW(gguf_file(changed)) << "trial " << trial;
  }
}

INSTANTIATE_TEST_SUITE_P(Fuzz, Corpus, testing::ValuesIn(kTargets),
                         [](const auto& tested) { return std::string(tested.param.name); });

}  // namespace
}  // namespace windlass::fuzz
