#include "server/json.h"

#include <gtest/gtest.h>

#include <random>

namespace windlass {
namespace {

TEST(ParseJson, AgreesWithTheLibraryWhereverLongDataUrlsLie) {
  const std::string url = "\"data:;base64," + std::string(4096, 'A');
  const std::vector<std::string> strings = {
      url + '"',   url + "B\"", url + "\\/\"", url + "\\\"\"", url + "\\\\\"", url + "\xff\"", url + "\n\"",
      url + "é\"", url,         R"("\\")",     R"("a\"[")",    R"("\\\"\\")",  R"("")"};
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < 400; ++round) {
    const auto any = [&] { return strings[random() % strings.size()]; };
    const std::string text = "{" + any() + " :[" + any() + "], \"a\":" + any() + (round % 9 == 0 ? "" : "}");
    const std::optional<Json> parsed = try_parse_json(text);
    ASSERT_EQ(parsed.has_value(), Json::accept(text)) << round;
    if (!parsed) continue;
    ASSERT_TRUE(*parsed == Json::parse(text)) << round;
    ++accepted;
  }
  EXPECT_GT(accepted, 100);
}

TEST(ParseJson, ReplacesHalfASurrogatePair) {
  EXPECT_EQ(parse_json(R"("\ud83c\ud83c\udf0a\uDF0A\\ud83c\ud83c\n\ud83c")"),
            "\uFFFD\U0001F30A\uFFFD\\ud83c\uFFFD\n\uFFFD");
  EXPECT_FALSE(try_parse_json(R"("\ud83c\ud8)"));
}

}  // namespace
}  // namespace windlass
