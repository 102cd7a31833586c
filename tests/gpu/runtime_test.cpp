#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "gpu/opencl_backend.h"
#include "gpu/program/program.h"
#include "gpu/runtime/program_cache.h"
#include "graph/build.h"

namespace windlass {
namespace {

// The message of the error that `action` throws, or nothing.
std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return {};
}

#define EXPECT_MENTIONS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)

Extents tokens(std::int64_t count) {
  Extents extents;
  extents[Symbol::tokens] = count;
  return extents;
}

void enqueue(Program& program, const std::vector<float>& x, std::int64_t width = 1) {
  const std::array inputs{NamedBytes{"x", std::as_bytes(std::span(x))}};
  program.enqueue({tokens(std::ssize(x) / width), inputs});
}

std::vector<float> collect(Program& program) {
  const Bytes bytes = program.collect().front();
  std::vector<float> values(bytes.size() / sizeof(float));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

Graph negation() { return {"negation", {{"y", negate(input("x", {DType::f32, {Symbol::tokens}}))}}}; }

Graph product(const Weight& weight) {
  const Value x = input("x", {DType::f32, {Symbol::tokens, weight.columns()}});
  return {"product", {{"y", linear(x, weight, weight.encoding().type)}}};
}

Weight twos(std::int64_t rows, std::int64_t columns) {
  return Weight::from_values("twos", rows, columns, {DType::bf16}, std::vector<float>(rows * columns, 2));
}

TEST(OpenClProgram, KeepsTwoRunsInFlightAndReturnsThemInOrder) {
  const auto backend = make_opencl_backend();
  const auto program = backend->compile(negation(), tokens(4));
  enqueue(*program, {0});
  for (int run = 1; run < 10; ++run) {
    enqueue(*program, std::vector<float>(1 + run % 4, run));
    EXPECT_MENTIONS(error_of([&] { enqueue(*program, {1}); }), "too many uncollected runs");
    EXPECT_EQ(collect(*program), std::vector<float>(1 + (run - 1) % 4, 1 - run));
  }
  EXPECT_EQ(collect(*program), std::vector<float>(2, -9));
  EXPECT_MENTIONS(error_of([&] { program->collect(); }), "no run to collect");
}

TEST(OpenClProgram, ARefusedRunHarmsNoOther) {
  const auto backend = make_opencl_backend();
  const auto program = backend->compile(negation(), tokens(2));
  EXPECT_MENTIONS(error_of([&] { enqueue(*program, {1, 2, 3}); }), "3 tokens, planned for 2");
  EXPECT_MENTIONS(error_of([&] { program->enqueue({tokens(1), {}}); }), "input x is missing");
  enqueue(*program, {1, 2});
  EXPECT_EQ(collect(*program), (std::vector<float>{-1, -2}));
}

TEST(OpenClBackend, ProgramsShareAWeightAndFreeIt) {
  const auto backend = make_opencl_backend({.build_ahead = false});
  const Weight weight = twos(1024, 1024);
  const std::size_t empty = backend->memory().used;
  auto first = backend->compile(product(weight), tokens(1));
  const std::size_t one = backend->memory().used;
  auto second = backend->compile(product(weight), tokens(1));
  EXPECT_EQ(backend->memory().used - one, one - empty - (2 << 20));
  first.reset();
  second.reset();
  EXPECT_EQ(backend->memory().used, empty);
}

TEST(OpenClBackend, ProfilesEachKernel) {
  const auto backend = make_opencl_backend();
  const auto program = backend->compile(negation(), tokens(1));
  const std::vector<KernelTime> times = backend->profile([&] {
    enqueue(*program, {1});
    enqueue(*program, {2});
  });
  ASSERT_EQ(times.size(), 1);
  EXPECT_EQ(times[0].name, "strided_loop");
  EXPECT_EQ(times[0].launches, 2);
  EXPECT_GT(times[0].seconds, 0);
  EXPECT_EQ(collect(*program), std::vector<float>{-1});
}

TEST(OpenClBackend, NamesTheDevicesAndTiersThatExist) {
  EXPECT_MENTIONS(error_of([] { make_opencl_backend({.device = 99}); }), "no OpenCL device 99");
  EXPECT_MENTIONS(error_of([] { make_opencl_backend({.tier = "fast"}); }), "portable");
}

TEST(OpenClBuild, AFailureCarriesTheLog) {
  gpu::Device device(0);
  gpu::Kernel& lacks_macros = device.kernel({.file = "product_few_rows.cl", .name = "multiply"});
  EXPECT_MENTIONS(error_of([&] { group_size(lacks_macros); }), "WEIGHT_TYPE");
}

TEST(OpenClBuild, ATierThatFailsGivesWayWithAWarning) {
  gpu::Resources resources(0);
  if (resources.device.traits().best_tier != gpu::Tier::portable) GTEST_SKIP() << "this device builds PTX";
  resources.device.set_tier(gpu::Tier::mma);
  std::vector<std::string> warnings;
  const auto warn = [&](const std::string& message) { warnings.push_back(message); };
  const auto compile = [&] {
    return compile_program(resources, product(twos(1, 3)), tokens(1), [&] { resources.device.build_kernels(); });
  };
  const auto program = compile_with_fallback(resources.device, compile, warn);
  ASSERT_EQ(warnings.size(), 1);
  EXPECT_MENTIONS(warnings[0], "the mma kernels did not build, so the portable ones run");
  enqueue(*program, {1, 2, 3}, 3);
  EXPECT_EQ(collect(*program), std::vector<float>{12});
}

TEST(ProgramCache, ReturnsOnlyWhatWasStoredIntact) {
  const auto folder = std::filesystem::path(testing::TempDir()) / ("programs-" + std::to_string(getpid()));
  const gpu::ProgramCache cache(folder);
  const std::string binary("a\0b", 3);
  EXPECT_FALSE(cache.load("source"));
  cache.store("source", binary);
  EXPECT_EQ(cache.load("source"), binary);
  EXPECT_FALSE(cache.load("other source"));

  const std::filesystem::path entry = *std::filesystem::directory_iterator(folder);
  std::filesystem::resize_file(entry, std::filesystem::file_size(entry) - 1);
  EXPECT_FALSE(cache.load("source"));

  const gpu::ProgramCache unwritable(entry / "under a file");
  unwritable.store("source", binary);
  EXPECT_FALSE(unwritable.load("source"));
  std::filesystem::remove_all(folder);
}

// Drivers read their settings once, so each of these runs in a new process.
class OpenClSettings : public testing::Test {
 protected:
  static void expect_with(const char* variable, const char* value, void (*body)()) {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    const auto run = [&] {
      setenv(variable, value, 1);
      body();
      std::_Exit(HasFailure() ? 1 : 0);
    };
    EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
  }

  static bool is_pocl(const OpenClDevice& device) { return device.platform == "Portable Computing Language"; }
  static std::unique_ptr<Backend> open_pocl() {
    const std::vector<OpenClDevice> devices = list_opencl_devices();
    return make_opencl_backend({.device = static_cast<int>(std::ranges::find_if(devices, is_pocl) - devices.begin())});
  }
};

TEST_F(OpenClSettings, WithNoDriverTheErrorSaysSo) {
  expect_with("OCL_ICD_VENDORS", "/nonexistent/", [] {
    if (!list_opencl_devices().empty()) return;  // NVIDIA's driver is found all the same
    EXPECT_MENTIONS(error_of([] { make_opencl_backend(); }), "no OpenCL device was found");
  });
}

TEST_F(OpenClSettings, TheCacheMayExceedOneBufferButNotTheDevice) {
  expect_with("POCL_MEMORY_LIMIT", "1", [] {
    const auto backend = open_pocl();  // 1 GiB, of which a buffer may hold a quarter
    const auto cache = [&](int layers, std::int64_t mebibytes_each) {
      backend->allocate_cache(CacheShape{layers, 1, 128, DType::f32}, mebibytes_each * 64);
    };
    cache(3, 100);
    EXPECT_GE(backend->memory().used, 300 << 20);
    EXPECT_MENTIONS(error_of([&] { cache(1, 300); }), "one buffer may hold 256 MiB");
    EXPECT_MENTIONS(error_of([&] { cache(5, 250); }), "of its 1024 MiB");
    EXPECT_LT(backend->memory().used, 1 << 20);
  });
}

TEST_F(OpenClSettings, WorkGroupsShrinkToTheDevicesLimit) {
  expect_with("POCL_MAX_WORK_GROUP_SIZE", "96", [] {
    const auto backend = open_pocl();
    const auto program = backend->compile(product(twos(130, 300)), tokens(20));
    for (const std::size_t rows : {1, 20}) {
      std::vector<float> x;
      std::vector<float> expected;
      for (std::size_t row = 1; row <= rows; ++row) {
        x.insert(x.end(), 300, static_cast<float>(row));
        expected.insert(expected.end(), 130, static_cast<float>(600 * row));
      }
      enqueue(*program, x, 300);
      EXPECT_EQ(collect(*program), expected);
    }
  });
}

}  // namespace
}  // namespace windlass
