#include <gmock/gmock.h>

#include <random>

#include "model_runner/checkpoint/config.h"
#include "model_runner/vision/grid_processor.h"
#include "model_runner/vision/tile_processor.h"
#include "tests/fixtures/fixture.h"

namespace windlass {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

std::uint32_t scramble(std::size_t index) {
  const std::uint32_t bits = static_cast<std::uint32_t>(index + 1) * 2654435761U;
  return (bits ^ (bits >> 15)) * 2246822519U;
}

Image plain(int height, int width, std::uint8_t value = 0) {
  return {height, width, std::vector<std::uint8_t>(std::size_t{3} * height * width, value)};
}

std::unique_ptr<Model> load(const std::string& fixture, const std::string& kwargs = "", int token_limit = 0) {
  return load_model(fixture_folder(fixture), {.processor_kwargs = kwargs, .max_media_tokens = token_limit});
}

TEST(Resize, EqualsPillow) {
  const Config checksums = Config::read(fixture_folder("resize.json"));
  for (const auto& [name, filter] :
       {std::pair{"bicubic", Filter::bicubic}, {"lanczos", Filter::lanczos}, {"bilinear", Filter::bilinear}}) {
    const auto runs = checksums.get<std::vector<std::int64_t>>(name);
    ASSERT_FALSE(runs.empty());
    for (const std::int64_t* run = runs.data(); run != runs.data() + runs.size(); run += 5) {
      Image noise = plain(run[0], run[1]);
      for (std::size_t i = 0; i < noise.rgb.size(); ++i) noise.rgb[i] = scramble(i) >> 24;
      const Image resized = resize(noise, {static_cast<int>(run[2]), static_cast<int>(run[3])}, filter);
      std::uint32_t checksum = 0;
      for (std::size_t i = 0; i < resized.rgb.size(); ++i) checksum += resized.rgb[i] * (scramble(i) | 1);
      EXPECT_EQ(checksum, run[4]) << name << " " << run[0] << "x" << run[1] << " to " << run[2] << "x" << run[3];
    }
  }
}

TEST(FitToGrid, RoundsAsTheReferenceDoes) {
  const auto fit = [](int height, int width) {
    const Size size = fit_to_grid({height, width}, 28, {3136, 1003520});
    return std::pair{size.height, size.width};
  };
  EXPECT_EQ(fit(480, 640), std::pair(476, 644));
  EXPECT_EQ(fit(70, 70), std::pair(56, 56));
  EXPECT_EQ(fit(70, 126), std::pair(56, 112));
  EXPECT_EQ(fit(20, 30), std::pair(56, 84));
  EXPECT_EQ(fit(1, 1), std::pair(56, 56));
  EXPECT_EQ(fit(27, 257), std::pair(28, 252));
  EXPECT_EQ(fit(1080, 1920), std::pair(728, 1316));
  EXPECT_THAT([&] { fit(1, 10000); }, ThrowsMessage<InvalidInput>(HasSubstr("10000x1")));
}

TEST(Patches, AreOrderedByWindowAndThenByCell) {
  const Image image = plain(4, 12);
  const VisionBatch batch = cut_patches({&image, 1}, {.patch = 1, .merge = 2, .frames = 2, .window = 4}, 100);
  const auto integers = [&](const std::string& name) {
    const auto& bytes = std::ranges::find(batch.inputs, name, &VisionBatch::Input::name)->bytes;
    const auto* first = reinterpret_cast<const std::int32_t*>(bytes.data());
    const std::size_t count = bytes.size() / sizeof *first;
    return std::vector(first, first + count);
  };
  EXPECT_THAT(batch.rows, ElementsAre(100, 101, 102, 103, 106, 107, 108, 109, 104, 105, 110, 111));
  EXPECT_THAT(integers(port::kWindows), ElementsAre(0, 32, 32, 16));
  EXPECT_THAT(integers(port::kFrames), ElementsAre(0, 48));
  const std::vector<std::int32_t> positions = integers(port::kPatchPositions);
  EXPECT_THAT(std::span(positions).first(8), ElementsAre(0, 0, 1, 1, 0, 0, 1, 1));
  EXPECT_THAT(std::span(positions).subspan(48, 8), ElementsAre(0, 1, 0, 1, 2, 3, 2, 3));
}

void expect_within_bounds(const Media& media, const VisionInfo& bounds) {
  EXPECT_LE(media.tokens(), bounds.max_media_tokens);
  std::vector<int> times_made(media.tokens());
  for (const VisionBatch& batch : media.batches) {
    EXPECT_LE(std::max({std::ssize(batch.rows), batch.windows, batch.frames}), bounds.max_batch_cells);
    for (const std::int32_t row : batch.rows) ++times_made.at(row);
  }
  EXPECT_THAT(times_made, ::testing::Each(1));
}

TEST(Processor, MakesEachEmbeddingOnceAndWithinItsBounds) {
  std::mt19937 random(1);
  for (const std::string& fixture : kVisionFixtures) {
    const auto model = load(fixture);
    const auto processor = model->processor();
    for (int trial = 0; trial < 40; ++trial) {
      const int shorter = 1 + random() % (trial % 2 == 0 ? 6 : 400);
      const int longer = shorter + random() % std::min(shorter * 199, 900);
      const Image image = trial % 4 < 2 ? plain(shorter, longer) : plain(longer, shorter);
      SCOPED_TRACE(fixture + " " + std::to_string(image.height) + "x" + std::to_string(image.width));
      expect_within_bounds(*processor->process(image), *model->info().vision);
      if (processor->video_marker().empty()) continue;
      expect_within_bounds(*processor->process(Video{std::vector(1 + trial % 7, image)}), *model->info().vision);
    }
  }
}

TEST(Processor, DigestsPixelsGridAndTiming) {
  const auto processor = load("qwen2_5_vl")->processor();
  const Image image = plain(56, 112);
  Image changed = image;
  changed.rgb.back() = 1;
  const std::set<Digest> digests{processor->process(image)->digest,
                                 processor->process(changed)->digest,
                                 processor->process(plain(112, 56))->digest,
                                 processor->process(Video{{image}})->digest,
                                 processor->process(Video{{image}, 4})->digest,
                                 processor->process(Video{{image, changed}})->digest};
  EXPECT_EQ(digests.size(), 6);
  EXPECT_TRUE(digests.contains(processor->process(plain(56, 112))->digest));
}

TEST(Processor, KeepsAVideosTimeBelowASecond) {
  const Video video{std::vector(7, plain(64, 64)), 4};
  const MediaGrid grid = load("qwen2_5_vl")->processor()->process(video)->grids.at(0);
  EXPECT_EQ(grid.frames, 4);
  EXPECT_EQ(grid.time_step, 1);

  const std::string cells = "<|vision_start|><|video_pad|><|video_pad|><|vision_end|>";
  EXPECT_EQ(load("qwen3_vl")->processor()->process(Video{std::vector(3, plain(32, 64))})->prompt_text,
            "<0.2 seconds>" + cells + "<1.0 seconds>" + cells);
}

TEST(Processor, ShrinksALongVideoButRefusesWhatCannotFit) {
  const auto processor = load("qwen2_5_vl", "", 50)->processor();
  EXPECT_EQ(processor->process(Video{std::vector(20, plain(140, 140))})->tokens(), 40);
  EXPECT_THAT([&] { processor->process(Video{std::vector(102, plain(56, 56))}); },
              ThrowsMessage<InvalidInput>(HasSubstr("shorter video")));
  EXPECT_THAT([&] { processor->process(plain(280, 280)); }, ThrowsMessage<InvalidInput>(HasSubstr("100 tokens")));
  EXPECT_THROW(load("idefics3", "", 39)->processor()->process(plain(9, 9)), InvalidInput);
}

TEST(Processor, RefusesMalformedMedia) {
  const auto processor = load("qwen2_5_vl")->processor();
  EXPECT_THROW(processor->process(Image{}), InvalidInput);
  EXPECT_THROW(processor->process(Image{9, 9, {1, 2, 3}}), InvalidInput);
  EXPECT_THROW(processor->process(Video{}), InvalidInput);
  EXPECT_THROW(processor->process(Video{{plain(9, 9), plain(9, 8)}}), InvalidInput);
  EXPECT_THROW(processor->process(Video{{plain(9, 9)}, 0}), InvalidInput);
  EXPECT_THROW(load("idefics3")->processor()->process(Video{{plain(9, 9)}}), InvalidInput);
}

TEST(Processor, TakesKwargs) {
  const auto tokens = [](const std::string& fixture, const std::string& kwargs) {
    return load(fixture, kwargs)->processor()->process(plain(280, 280))->tokens();
  };
  EXPECT_EQ(tokens("qwen2_5_vl", "{}"), 100);
  EXPECT_EQ(tokens("qwen2_5_vl", R"({"max_pixels": 19600})"), 25);
  EXPECT_EQ(tokens("qwen2_5_vl", R"({"min_pixels": 1.1e5, "max_pixels": null})"), 144);
  EXPECT_EQ(tokens("idefics3", "{}"), 40);
  EXPECT_EQ(tokens("idefics3", R"({"size": {"longest_edge": 256}})"), 20);
  EXPECT_EQ(tokens("idefics3", R"({"do_image_splitting": false})"), 4);

  for (const auto& [kwargs, name] : {std::pair{R"({"max_pixel": 9000})", "max_pixel = 9000"},
                                     {R"({"max_pixels": -1})", "max_pixels"},
                                     {R"({"min_pixels": 9000, "max_pixels": 8000})", "min_pixels"},
                                     {"max_pixels=9000", "--mm-processor-kwargs"}}) {
    const std::string text = kwargs;
    EXPECT_THAT([&] { tokens("qwen2_5_vl", text); }, ThrowsMessage<CheckpointError>(HasSubstr(name)));
  }
}

TEST(Tiles, CoverAnImageAsSmolVlmDoes) {
  const TileProcessor processor({.layout = {.patch = 16, .merge = 4}, .tile = 512, .longest_side = 2048});
  EXPECT_EQ(processor.process(plain(480, 640))->grids.size(), 3 * 4 + 1);
  const std::string text = processor.process(plain(1000, 300))->prompt_text;
  EXPECT_THAT(text, HasSubstr("<image>\n<fake_token_around_image><row_4_col_1><image>"));
  EXPECT_THAT(text, HasSubstr("<row_4_col_2>"));
  EXPECT_THAT(text, ::testing::Not(HasSubstr("col_3")));
  EXPECT_THAT(text, HasSubstr("<image>\n\n<fake_token_around_image><global-img><image>"));
}

}  // namespace
}  // namespace windlass
