#include "server/support/json.h"

#include <gmock/gmock.h>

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

TEST(ParseJson, AgreesWithTheLibraryOnNumbersKeysAndEdges) {
  for (const char* text : {"0",
                           "-7",
                           "-0.0",
                           "0.1",
                           "2.2250738585072011e-308",
                           "1e-999",
                           "1e999",
                           "18446744073709551615",
                           "18446744073709551616",
                           "-9223372036854775808",
                           "-9223372036854775809",
                           "[1.7976931348623157e308,-0.3,5]",
                           "0.30000000000000004441",
                           "01",
                           "1.",
                           "[1,]",
                           "{} x",
                           " {} \n",
                           "",
                           "\xEF\xBB\xBF[]",
                           "nul",
                           R"({"b":1,"a":{"":[[],{}]},"b":[true,null]})"}) {
    const std::optional<Json> parsed = try_parse_json(text);
    ASSERT_EQ(parsed.has_value(), Json::accept(text)) << text;
    if (!parsed) continue;
    EXPECT_EQ(dump(*parsed), dump(Json::parse(text)));
    EXPECT_EQ(parsed->type(), Json::parse(text).type()) << text;
  }
}

TEST(ParseJson, SaysWhereItIsMalformedAndWhatIsTooLarge) {
  const auto refuses = [](const std::string& text, const char* reason) {
    EXPECT_THAT([&] { parse_json(text, 3); },
                testing::ThrowsMessage<std::invalid_argument>(testing::HasSubstr(reason)));
  };
  refuses("{\n \"a\": ?}", "line 2, column 7");
  refuses("[[[[]]]]", "more than 3 levels");
  EXPECT_TRUE(try_parse_json("[[[]],[[]]]", 3));
  std::string wide = "{";
  for (int key = 0; key < 4096; ++key) wide += '"' + std::to_string(key) + "\":0,";
  refuses(wide + R"("last":0})", "more than 4096 keys in one object");
}

TEST(ParseJson, ReplacesHalfASurrogatePair) {
  EXPECT_EQ(parse_json(R"("\ud83c\ud83c\udf0a\uDF0A\\ud83c\ud83c\n\ud83c")"),
            "\uFFFD\U0001F30A\uFFFD\\ud83c\uFFFD\n\uFFFD");
  EXPECT_FALSE(try_parse_json(R"("\ud83c\ud8)"));
}

}  // namespace
}  // namespace windlass
