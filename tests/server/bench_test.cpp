// The load generator's arithmetic, on replies with known times. tests/e2e runs it over sockets.
#include <gmock/gmock.h>

#include "server/bench/load_report.h"
#include "server/bench/picture.h"
#include "server/bench/statistics.h"

namespace windlass {
namespace {

using testing::DoubleEq;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view kRole = "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}]}\n\n";
constexpr std::string_view kWord = "data: {\"choices\":[{\"delta\":{\"content\":\"a\"},\"finish_reason\":null}]}\n\n";
constexpr std::string_view kLast = "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"length\"}]}\n\n";
constexpr std::string_view kUsage =
    ": ping\r\n\r\ndata:{\"choices\":[],\"usage\":{\"prompt_tokens\":10,\"completion_tokens\":5,"
    "\"prompt_tokens_details\":{\"cached_tokens\":4}}}\r\n\r\ndata: [DONE]\r\n\r\n";

// Piece k arrives at second k + 1, one byte at a time.
Outcome outcome_of(const std::vector<std::string_view>& pieces, long status = 200, const std::string& error = {}) {
  ReplyReader reader;
  double time = 0;
  for (const std::string_view piece : pieces) {
    ++time;
    for (const char& byte : piece) reader.read({&byte, 1}, time);
  }
  return reader.finish(status, error, time);
}

TEST(ReplyReader, TimesOutputAloneAndTakesCountsFromUsage) {
  const Outcome outcome = outcome_of({kRole, kWord, kWord, kWord, kLast, kUsage});
  EXPECT_EQ(outcome.failure, "");
  EXPECT_THAT(outcome.token_times, ElementsAre(2, 3, 4));
  EXPECT_EQ(outcome.time_per_token(), 0.5);
  EXPECT_EQ(outcome.input_tokens, 10);
  EXPECT_EQ(outcome.cached_tokens, 4);
  EXPECT_EQ(outcome.output_tokens, 5);
}

TEST(ReplyReader, WithoutUsageChunksAreTokensAndAnEmptyReplyHasItsFirstAtTheEnd) {
  EXPECT_EQ(outcome_of({kWord, kWord, kLast}).output_tokens, 2);
  EXPECT_THAT(outcome_of({kRole, kLast}).token_times, ElementsAre(2));
}

TEST(ReplyReader, EveryWayOfFailingHasAReason) {
  EXPECT_EQ(outcome_of({R"({"error":{"message":"busy"}})"}, 429).failure, "HTTP 429: busy");
  EXPECT_EQ(outcome_of({"Bad Gateway\n"}, 502).failure, "HTTP 502: Bad Gateway");
  EXPECT_EQ(outcome_of({kWord, "data: {\"error\":{\"message\":\"NaN\"}}\n\n", kLast}).failure, "error event: NaN");
  EXPECT_EQ(outcome_of({kWord, kLast}, 200, "cut").failure, "cut");
  EXPECT_EQ(outcome_of({}, 0, "refused").failure, "refused");
  EXPECT_THAT(outcome_of({kWord, kUsage}).failure, HasSubstr("finish_reason"));
  EXPECT_THAT(outcome_of({"data: {\n"}).failure, HasSubstr("not JSON"));
  EXPECT_THAT(outcome_of({"data: [1]\ndata: {\"choices\":7,\"usage\":3}\n"}).failure, HasSubstr("finish_reason"));
}

TEST(LoadSummary, FailuresAreCountedAndLeftOutOfThroughputAndLatency) {
  const LoadRun run{.outcomes = {{.token_times = {0.1, 0.2, 0.3}, .end_time = 0.3, .output_tokens = 3},
                                 {.token_times = {0.3, 0.7}, .end_time = 0.7, .output_tokens = 3},
                                 {.failure = "cut", .token_times = {9}, .output_tokens = 1},
                                 {.failure = "cut"}},
                    .seconds = 2};
  const LoadSummary summary = summarise("server", {}, run, {.per_token_ms = 150});
  EXPECT_EQ(summary.succeeded, 2);
  EXPECT_EQ(summary.failed(), 2);
  EXPECT_EQ(summary.good, 1);
  EXPECT_EQ(summary.per_second(summary.output_tokens), 3);
  EXPECT_THAT(summary.first_token.p50, DoubleEq(200));
  EXPECT_THAT(summary.per_token.mean, DoubleEq(150));
  EXPECT_THAT(summary.inter_token.p50, DoubleEq(100));
  EXPECT_THAT(summary.inter_token.max, DoubleEq(400));
  EXPECT_THAT(load_report_text({summary}), HasSubstr("2 x \"cut\""));
}

TEST(Load, PoissonGapsAreExponential) {
  const std::vector<double> arrivals = poisson_arrivals(50, 10001, 1);
  std::vector<double> gaps;
  for (std::size_t i = 1; i < arrivals.size(); ++i) gaps.push_back(arrivals[i] - arrivals[i - 1]);
  EXPECT_NEAR(arrivals.back(), 200, 8);
  EXPECT_NEAR(percentile(gaps, 50), std::log(2) / 50, 0.001);
}

TEST(Load, AnAddressMayBeTypedInAnyUsualWay) {
  for (const char* url : {"localhost:8000", "http://localhost:8000/", "http://localhost:8000/v1/",
                          "http://localhost:8000/v1/chat/completions", "localhost:8000/v1/completions"}) {
    EXPECT_EQ(api_root(url), "http://localhost:8000/v1");
  }
  EXPECT_THROW(api_root("ftp://localhost"), std::invalid_argument);
}

TEST(Picture, ASizeIsWidthByHeight) {
  EXPECT_EQ(parse_picture_size("640x480").height, 480);
  for (const char* text : {"640", "640x", "0x5", "5x5x5", "640*480", "99999x1"}) {
    EXPECT_THROW(parse_picture_size(text), std::invalid_argument) << text;
  }
}

}  // namespace
}  // namespace windlass
