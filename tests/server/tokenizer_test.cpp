// The ids that are expected here are transformers' own, for the same files.
#include <gmock/gmock.h>

#include <fstream>

#include "server/chat/tokenizer.h"
#include "server/support/text.h"

namespace windlass {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using Ids = std::vector<TokenId>;

Tokenizer from_files(const std::map<std::string, std::string>& files) {
  const fs::path folder = fs::path(testing::TempDir()) / random_id("tokenizer");
  fs::create_directories(folder);
  for (const auto& [name, text] : files) std::ofstream(folder / name) << text;
  const std::unique_ptr<const fs::path, void (*)(const fs::path*)> removed(&folder,
                                                                           [](auto* path) { remove_all(*path); });
  return Tokenizer(folder);
}

Tokenizer word_pieces(const std::string& settings = "{}") {
  return from_files({{"vocab.txt", "[PAD]\r\n[UNK]\r\n[CLS]\r\n[SEP]\r\n[MASK]\r\nebb\r\nflow\r\n##s\r\n.\r\n"},
                     {"config.json", R"({"model_type": "bert"})"},
                     {"tokenizer_config.json", settings}});
}

std::string repeated(std::string_view word, int count) {
  std::string text;
  while (count-- > 0) text.append(word).append(" ");
  return text;
}

TEST(WordPiece, FramesATextOrAPair) {
  const Tokenizer tokenizer = word_pieces();
  EXPECT_THAT(tokenizer.encode_input("Ébbs, flow.", std::nullopt, 99).tokens, ElementsAre(2, 5, 7, 1, 6, 8, 3));
  const EncodedInput pair = tokenizer.encode_input("ebb", "flows", 99);
  EXPECT_THAT(pair.tokens, ElementsAre(2, 5, 3, 6, 7, 3));
  EXPECT_THAT(pair.types, ElementsAre(0, 0, 0, 1, 1, 1));
  EXPECT_EQ(tokenizer.bytes(5) + tokenizer.bytes(7), " ebbs");
}

TEST(WordPiece, LowercasesOnlyIfItsSettingsOrItsCallerSay) {
  Tokenizer tokenizer = word_pieces(R"({"do_lower_case": false})");
  EXPECT_THAT(tokenizer.encode_input("Ebb[MASK]", std::nullopt, 99).tokens, ElementsAre(2, 1, 4, 3));
  tokenizer.lowercase();
  EXPECT_THAT(tokenizer.encode_input("Ebb[MASK]", std::nullopt, 99).tokens, ElementsAre(2, 5, 4, 3));
}

TEST(Truncation, CutsTheLongerTextFirst) {
  const Tokenizer tokenizer = word_pieces();
  const std::vector<std::array<int, 4>> cases = {{2, 5, 2, 5},  {1, 20, 1, 6},      {20, 2, 5, 2},
                                                 {9, 8, 4, 3},  {8, 9, 3, 4},       {9, 9, 3, 4},
                                                 {0, 20, 0, 7}, {2001, 2000, 4, 3}, {3, 1'000'000, 3, 4}};
  for (const auto& [ebbs, flows, kept_ebbs, kept_flows] : cases) {
    const Ids tokens = tokenizer.encode_input(repeated("ebb", ebbs), repeated("flow", flows), 10).tokens;
    EXPECT_EQ(std::ranges::count(tokens, 5), kept_ebbs) << ebbs << ' ' << flows;
    EXPECT_EQ(std::ranges::count(tokens, 6), kept_flows) << ebbs << ' ' << flows;
  }
}

TEST(Truncation, KeepsTheSideThatTheSettingsName) {
  const std::string text = "ebb" + std::string(5000, ' ') + repeated(".", 5000) + "flow";
  EXPECT_THAT(word_pieces().encode_input(text, std::nullopt, 4).tokens, ElementsAre(2, 5, 8, 3));
  EXPECT_THAT(word_pieces(R"({"truncation_side": "left"})").encode_input(text, std::nullopt, 4).tokens,
              ElementsAre(2, 8, 6, 3));
}

TEST(Unigram, TakesTheStagesOfItsClass) {
  const Tokenizer tokenizer = from_files(
      {{"tokenizer.json", R"({"decoder": {"type": "Metaspace", "replacement": "▁"}, "model": {"type": "Unigram",
          "unk_id": 3, "vocab": [["<s>", 0], ["<pad>", 0], ["</s>", 0], ["<unk>", 0], ["▁", -3], ["▁ebb", -1],
          ["s", -2]]}})"},
       {"config.json", R"({"model_type": "xlm-roberta"})"}});
  const EncodedInput pair = tokenizer.encode_input(" ebbs  s ", "ebb?<mask>", 99);
  EXPECT_THAT(pair.tokens, ElementsAre(0, 5, 6, 4, 6, 2, 2, 5, 3, 7, 2));
  EXPECT_THAT(pair.types, testing::Each(0));
  EXPECT_EQ(tokenizer.bytes(5), " ebb");
  EXPECT_TRUE(tokenizer.opens_with_space());
}

TEST(Tokenizer, NamesAFileThatIsBroken) {
  for (const char* file : {"tokenizer.json", "tokenizer.model"}) {
    EXPECT_THAT([&] { from_files({{file, "version 1, a pointer to a large file"}}); },
                testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr(file)));
  }
}

}  // namespace
}  // namespace windlass
