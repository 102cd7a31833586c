#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "gpu/opencl_backend.h"
#include "graph/reference/reference_backend.h"
#include "ops/cpu_backend.h"
#include "tests/model_runner/answers.h"

namespace windlass {
namespace {

constexpr float kF32Tolerance = 0.005F;
constexpr float kF16Tolerance = 0.1F;

std::vector<std::string> family_fixtures() {
  std::vector<std::string> names = kTextFixtures;
  names.insert(names.end(), kVisionFixtures.begin(), kVisionFixtures.end());
  return names;
}

std::vector<std::string> all_fixtures() {
  std::vector<std::string> names = family_fixtures();
  names.emplace_back("overflow");
  return names;
}

std::unique_ptr<Backend> backend_named(const std::string& name) {
  if (name == "reference") return make_reference_backend();
  return name == "cpu" ? make_cpu_backend({.threads = 1}) : make_opencl_backend({.build_ahead = false});
}

Answers answers_of(const std::string& fixture, const std::string& backend, DType type, const PassOptions& passes = {}) {
  const auto model = load_model(fixture_folder(fixture), {.dtype = type, .max_media_tokens = 128});
  Answers answers = answer_cases(fixture, *model, backend_named(backend), passes);
  if (passes.disabled.empty()) ::testing::Test::RecordProperty("largest_error", std::to_string(answers.largest_error));
  return answers;
}

class FamilyOnBackend : public ::testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  static Answers answers_in(DType type) { return answers_of(std::get<1>(GetParam()), std::get<0>(GetParam()), type); }
};

TEST_P(FamilyOnBackend, AnswersAsTransformersInF32) {
  const Answers answers = answers_in(DType::f32);
  EXPECT_LE(answers.largest_error, kF32Tolerance) << answers.failure;
}

TEST_P(FamilyOnBackend, AnswersAsTransformersInF16) {
  const Answers answers = answers_in(DType::f16);
  EXPECT_LE(answers.largest_error, kF16Tolerance) << answers.failure;
}

double distance(const std::vector<float>& a, const std::vector<float>& b) {
  const auto squared_gap = [](double x, double y) { return (x - y) * (x - y); };
  return std::sqrt(std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0, std::plus(), squared_gap));
}

// bf16's error depends too much on the model for a fixed bound. But transformers rounds every value to it, and Windlass
// only some, so over the same tokens Windlass must lie no further from the f32 answers.
TEST_P(FamilyOnBackend, AnswersAsWellAsTransformersInBf16) {
  const std::string& fixture = std::get<1>(GetParam());
  const auto model = load_model(fixture_folder(fixture));
  std::vector<float> exact;
  std::vector<float> theirs;
  for (const std::string& name : case_names(fixture)) {
    const Case expected = load_case(fixture, name, *model);
    for (const auto& part : {expected.prompt_logprobs, expected.logprobs})
      exact.insert(exact.end(), part.begin(), part.end());
    theirs.insert(theirs.end(), expected.bf16_logprobs.begin(), expected.bf16_logprobs.end());
  }
  const Answers answers = answers_in(DType::bf16);
  ASSERT_EQ(answers.logprobs.size(), exact.size()) << answers.failure;
  ASSERT_EQ(theirs.size(), exact.size());
  const double ratio = distance(answers.logprobs, exact) / distance(theirs, exact);
  RecordProperty("error_over_transformers", std::to_string(ratio));
  EXPECT_LE(ratio, 1);
}

INSTANTIATE_TEST_SUITE_P(, FamilyOnBackend,
                         ::testing::Combine(::testing::Values("cpu", "opencl"), ::testing::ValuesIn(all_fixtures())),
                         [](const auto& test) { return std::get<0>(test.param) + "_" + std::get<1>(test.param); });

class Family : public ::testing::TestWithParam<std::string> {};

TEST_P(Family, AnswersAsTransformersInPrimitives) {
  const Answers answers = answers_of(GetParam(), "reference", DType::f32, {.disabled = pass_names()});
  EXPECT_LE(answers.largest_error, kF32Tolerance) << answers.failure;
}

TEST_P(Family, AnswersTheSameWithoutAnyOnePass) {
  for (const std::string& pass : pass_names()) {
    EXPECT_LE(answers_of(GetParam(), "cpu", DType::f32, {.disabled = {pass}}).largest_error, kF32Tolerance) << pass;
  }
}

double correlation(const std::vector<float>& a, const std::vector<float>& b) {
  const auto covariance = [count = static_cast<double>(a.size())](const auto& x, const auto& y) {
    return std::inner_product(x.begin(), x.end(), y.begin(), 0.0) -
           std::accumulate(x.begin(), x.end(), 0.0) * std::accumulate(y.begin(), y.end(), 0.0) / count;
  };
  return covariance(a, b) / std::sqrt(covariance(a, a) * covariance(b, b));
}

class Quantised : public ::testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(, Quantised, ::testing::ValuesIn(family_fixtures()),
                         [](const auto& test) { return test.param; });

TEST_P(Quantised, StaysNearItsAnswers) {
  const std::vector<float> exact = answers_of(GetParam(), "cpu", DType::f32).logprobs;
  for (const auto& [quantization, least] : {std::pair{"q8", 0.99}, {"q4", 0.85}}) {
    const auto model = load_model(fixture_folder(GetParam()), {.quantization = quantization, .max_media_tokens = 128});
    const Answers answers = answer_cases(GetParam(), *model, backend_named("cpu"));
    ASSERT_EQ(answers.logprobs.size(), exact.size()) << answers.failure;
    RecordProperty(quantization, std::to_string(correlation(exact, answers.logprobs)));
    EXPECT_GT(correlation(exact, answers.logprobs), least) << quantization;
  }
}

int rope_rewrites(const Graph& graph, const Backend& backend) {
  const std::vector<PassReport> passes = optimise(graph, backend).passes;
  return std::ranges::find(passes, "fuse_rope", &PassReport::name)->rewrites;
}

TEST_P(Family, HasNoRopeLeftUnfused) {
  for (const char* name : {"cpu", "opencl"}) {
    const auto backend = backend_named(name);
    for (const DType type : {DType::f32, DType::f16, DType::bf16}) {
      SCOPED_TRACE(std::string(name) + " " + std::string(name_of(type)));
      const auto model = load_model(fixture_folder(GetParam()), {.dtype = type});
      const DType precision = precision_on(*backend, model->info());
      const Graph text = model->text_graph(precision);
      const auto takes_a_turned_input = [](const NodePtr& node) {
        const auto* write = node->as<op::CacheWrite>();
        return node->as<op::PagedAttention>() != nullptr || (write != nullptr && write->part == CachePart::keys);
      };
      EXPECT_EQ(rope_rewrites(text, *backend), std::ranges::count_if(text.nodes(), takes_a_turned_input));
      const bool is_siglip = GetParam() == "idefics3" || GetParam() == "smolvlm" || GetParam() == "gemma3";
      if (!model->info().vision || is_siglip) continue;
      const Graph tower = model->vision_graph(precision);
      const auto is_attention = [](const NodePtr& node) { return node->as<op::SegmentAttention>() != nullptr; };
      EXPECT_EQ(rope_rewrites(tower, *backend), 2 * std::ranges::count_if(tower.nodes(), is_attention));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Family, ::testing::ValuesIn(all_fixtures()), [](const auto& test) { return test.param; });

TEST(Overflow, IsAClearErrorWithoutActivationScaling) {
  for (const char* backend : {"cpu", "opencl"}) {
    const Answers answers = answers_of("overflow", backend, DType::f16, {.disabled = {"scale_activations"}});
    EXPECT_THAT(answers.failure, ::testing::HasSubstr("--activations-scale-factor")) << backend;
  }
}

TEST(Overflow, NeedsNoOtherPass) {
  for (const std::string& pass : pass_names()) {
    if (pass == "scale_activations") continue;
    EXPECT_LE(answers_of("overflow", "cpu", DType::f16, {.disabled = {pass}}).largest_error, kF16Tolerance) << pass;
  }
}

}  // namespace
}  // namespace windlass
