// Images through the whole engine: M-RoPE under every way of cutting a sequence up, and the two caches.
#include <gmock/gmock.h>

#include <algorithm>
#include <cstring>

#include "model_runner/position_ids.h"
#include "tests/scheduler/rig.h"

namespace windlass::test {
namespace {

constexpr float kTolerance = 0.005F;

// Faults that other engines have had. Each gives the place in [3, tokens] that the model reads for an axis and a token.
using Misreading = std::int64_t (*)(std::int64_t axis, std::int64_t token, std::int64_t tokens);
std::int64_t as_declared(std::int64_t axis, std::int64_t token, std::int64_t tokens) { return axis * tokens + token; }
std::int64_t flattened(std::int64_t, std::int64_t token, std::int64_t) { return token; }
std::int64_t transposed(std::int64_t axis, std::int64_t token, std::int64_t) { return 3 * token + axis; }

struct StepSize {
  std::int64_t tokens = 0;
  std::int64_t sequences = 0;
};

// Runs each scenario, checks that it really came about, and returns the error against transformers.
class Scenarios {
 public:
  Scenarios(std::string fixture, Misreading misreading) : fixture_(std::move(fixture)), misreading_(misreading) {}

  float decode_beside_image_prefill() {
    Rig& rig = start({});
    const Case text = rig.load("text");
    const Case image = rig.load("image");
    RequestId second = 0;
    Request first = request_for(text);
    first.on_event = [&](const Event&) { second = second != 0 ? second : rig.submit(request_for(image)); };
    const float error = error_against(text, rig.ask(first));
    const Answer answer = rig.wait(second);
    EXPECT_TRUE(std::ranges::any_of(
        steps_, [&](const StepSize& step) { return step.sequences == 2 && step.tokens > image.media[0].offset + 1; }));
    return std::max(error, error_against(image, answer));
  }

  float steps_of(int tokens, const std::string& name) {
    Rig& rig = start({.engine = {.max_num_batched_tokens = tokens}});
    const Case asked = rig.load(name);
    Request request = request_for(asked);
    request.prompt_top_logprobs = 0;
    const Answer answer = rig.ask(request);
    EXPECT_EQ(answer.prompt_logprobs.size(), asked.prompt_logprobs.size());
    EXPECT_EQ(std::ranges::max(steps_, {}, &StepSize::tokens).tokens, tokens);
    return error_against(asked, answer);
  }

  float cache_hit_inside_an_image() {
    Rig& rig = start({});
    const Case asked = rig.load("image");
    const MediaSpan& span = asked.media.front();
    const int end = span.offset + span.grid.tokens();
    Request opening = request_for(asked, 1);
    opening.prompt.resize(end);
    rig.ask(opening);
    const RequestId ticket = rig.submit(request_for(asked));
    EXPECT_THAT(rig.cached_tokens(ticket), testing::AllOf(testing::Gt(span.offset), testing::Lt(end)));
    return error_against(asked, rig.wait(ticket));
  }

  // The older request outgrows the pool, and the image's is recomputed from nothing with its reply so far.
  float resume_after_preemption() {
    Rig& rig = start({.engine = {.enable_prefix_caching = false}, .pool_tokens = 128});
    const Case asked = rig.load("image");
    const auto tickets = rig.submit_together({request_for(rig.load("text"), 60), request_for(asked, 40)});
    const Answer resumed = rig.wait(tickets[1]);
    EXPECT_GT(rig.settle().preemptions, 0);
    EXPECT_EQ(resumed, rig.ask(request_for(asked, 40)));
    return error_against(asked, resumed);
  }

 private:
  Rig& start(RigOptions options) {
    options.fixture = fixture_;
    options.depth = 2;
    rig_.emplace(options);
    steps_.clear();
    rig_->hook([this](const std::string& program, Run& run) {
      if (program == "text") misread(run);
    });
    return *rig_;
  }

  void misread(Run& run) {
    const std::int64_t tokens = run.extents[Symbol::tokens];
    steps_.push_back({tokens, run.extents[Symbol::sequences]});
    const Bytes given = find_input(run.inputs, port::kPositions, 3 * tokens * sizeof(std::int32_t));
    positions_.resize(3 * tokens);
    for (std::int64_t i = 0; i < 3 * tokens; ++i) {
      std::memcpy(&positions_[i], &given[misreading_(i / tokens, i % tokens, tokens) * sizeof(std::int32_t)],
                  sizeof(std::int32_t));
    }
    inputs_.assign(run.inputs.begin(), run.inputs.end());
    std::ranges::find(inputs_, port::kPositions, &NamedBytes::name)->bytes = std::as_bytes(std::span(positions_));
    run.inputs = inputs_;
  }

  std::string fixture_;
  Misreading misreading_;
  std::vector<StepSize> steps_;
  std::vector<std::int32_t> positions_;
  std::vector<NamedBytes> inputs_;
  std::optional<Rig> rig_;
};

std::vector<float> errors_of_all_scenarios(const std::string& fixture, Misreading misreading) {
  Scenarios scenarios(fixture, misreading);
  return {scenarios.decode_beside_image_prefill(), scenarios.steps_of(1, "image"),
          scenarios.steps_of(3, "image"),          scenarios.steps_of(7, "images"),
          scenarios.steps_of(7, "video"),          scenarios.cache_hit_inside_an_image(),
          scenarios.resume_after_preemption()};
}

class MRope : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Families, MRope, testing::Values("qwen2_vl", "qwen2_5_vl", "qwen3_vl"));

TEST_P(MRope, MatchesTransformersHoweverTheSequenceIsCutUp) {
  EXPECT_THAT(errors_of_all_scenarios(GetParam(), as_declared), testing::Each(testing::Lt(kTolerance)));
}

TEST(MRopeFaults, FlattenedPositionsFailEveryScenario) {
  EXPECT_THAT(errors_of_all_scenarios("qwen2_5_vl", flattened), testing::Each(testing::Gt(10 * kTolerance)));
}

TEST(MRopeFaults, ThreeTokensReadAsThreeAxesFail) {
  EXPECT_GT(Scenarios("qwen2_5_vl", transposed).steps_of(3, "image"), 10 * kTolerance);
}

class Vision : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Families, Vision, testing::ValuesIn(kVisionFixtures));

TEST_P(Vision, PositionIdsEqualTheReference) {
  const auto model = load_model(fixture_folder(GetParam()));
  for (const std::string& name : case_names(GetParam())) {
    const Case expected = load_case(GetParam(), name, *model);
    PositionIds ids(model->info().position_axes);
    ids.resize(static_cast<int>(expected.prompt.size()));
    SequencePositions(ids.axes(), expected.media).write(0, ids.tokens(), ids, 0);
    ASSERT_EQ(ids.axes(), std::ssize(expected.positions));
    for (int axis = 0; axis < ids.axes(); ++axis) {
      EXPECT_THAT(expected.positions[axis], testing::ElementsAreArray(ids.axis(axis).data(), ids.tokens())) << name;
    }
  }
}

TEST_P(Vision, ASecondQuestionAboutAnImageSkipsTheTower) {
  for (const bool prefix_caching : {true, false}) {
    Rig rig({.fixture = GetParam(), .engine = {.enable_prefix_caching = prefix_caching}});
    const Case asked = rig.load("image");
    Request first = request_for(asked, 1);
    first.prompt.back() ^= 1;
    rig.ask(first);
    rig.hook([](const std::string& program, windlass::Run&) { EXPECT_NE(program, "vision"); });
    const RequestId second = rig.submit(request_for(rig.load("image")));
    EXPECT_LT(error_against(asked, rig.wait(second)), kTolerance);
    EXPECT_EQ(rig.cached_tokens(second) > asked.media[0].offset, prefix_caching);
    EXPECT_EQ(rig.settle().media_encoded, 1);
  }
}

TEST_P(Vision, TextKeepsMovingWhileAnImageIsEncoded) {
  Rig rig({.fixture = GetParam(), .engine = {.max_num_batched_tokens = 4}});
  const Case image = rig.load("image");
  int slices = 0;
  int stream_steps_while_encoding = 0;
  bool encoding = false;
  rig.hook([&](const std::string& program, windlass::Run& run) {
    if (program == "vision") {
      ++slices;
      encoding = true;
    }
    if (program == "sample" && run.extents[Symbol::rows] > 0 && std::exchange(encoding, false)) {
      ++stream_steps_while_encoding;
    }
  });
  const auto tickets = rig.submit_together({{.prompt = {1}, .max_tokens = 200}, request_for(image)});
  EXPECT_LT(error_against(image, rig.wait(tickets[1])), kTolerance);
  rig.wait(tickets[0]);
  EXPECT_GT(slices, std::ssize(image.media[0].media->batches)) << "the tower's runs were not cut";
  EXPECT_GE(stream_steps_while_encoding, 3);
}

TEST(MediaCaching, ABlueImageReusesNothingOfARedOne) {
  const auto about = [](const Rig& rig, int channel) {
    Image image{112, 224, std::vector<std::uint8_t>(112 * 224 * 3)};
    for (std::size_t at = channel; at < image.rgb.size(); at += 3) image.rgb[at] = 255;
    const std::vector media{rig.model().processor()->process(image)};
    Case asked{.prompt = std::vector<TokenId>(40, 7)};
    asked.prompt.insert(asked.prompt.end(), media[0]->tokens(), media[0]->placeholder);
    asked.prompt.insert(asked.prompt.end(), 40, 9);
    asked.media = locate_media(asked.prompt, media);
    return request_for(asked, 4);
  };
  Rig rig({.fixture = "qwen2_5_vl"});
  const Answer red = rig.ask(about(rig, 0));
  const RequestId blue = rig.submit(about(rig, 2));
  EXPECT_EQ(rig.cached_tokens(blue), 32);
  EXPECT_NE(rig.wait(blue).logprobs, red.logprobs);

  Rig cold({.fixture = "qwen2_5_vl"});
  EXPECT_EQ(rig.wait(blue), cold.ask(about(cold, 2)));
  const RequestId red_again = rig.submit(about(rig, 0));
  EXPECT_EQ(rig.wait(red_again), red);
  EXPECT_GE(rig.cached_tokens(red_again), 96);
}

}  // namespace
}  // namespace windlass::test
