#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>
#include <random>
#include <thread>

#include "model_runner/checkpoint/transposed_source.h"
#include "model_runner/model_size.h"
#include "model_runner/models/expert_weights.h"
#include "model_runner/routing_census.h"
#include "ops/cpu_backend.h"
#include "tests/fixtures/fixture.h"

namespace windlass {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using Floats = std::vector<float>;

class Folder {
 public:
  Folder() { fs::create_directories(path_); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() { fs::remove_all(path_); }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_ = fs::temp_directory_path() / ("windlass-experts-" + std::to_string(getpid()));
};

class TensorFile {
 public:
  void add(const std::string& name, const TensorShape& shape, const Floats& values) {
    const std::size_t begin = data_.size();
    data_.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
    header_[name] = {{"dtype", "F32"}, {"shape", shape}, {"data_offsets", {begin, data_.size()}}};
  }

  void write(const fs::path& folder) const {
    const std::string header = header_.dump();
    const std::uint64_t length = header.size();
    std::ofstream(folder / "model.safetensors")
        << std::string_view(reinterpret_cast<const char*>(&length), sizeof length) << header << data_;
  }

 private:
  Json header_;
  std::string data_;
};

Floats random_floats(std::int64_t count, std::mt19937& random) {
  Floats values(count);
  std::ranges::generate(values, [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
  return values;
}

// [matrices, rows, columns] -> [matrices, columns, rows]
Floats transposed(const Floats& values, std::int64_t rows, std::int64_t columns) {
  Floats result(values.size());
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    const std::int64_t within = i % (rows * columns);
    result[i - within + within % columns * rows + within / columns] = values[i];
  }
  return result;
}

TEST(ExpertLayouts, AllGiveTheSameWeightsEvenWhereATensorIsSquare) {
  constexpr int kExperts = 3;
  std::mt19937 random(1);
  for (const auto& [hidden, width] : {std::pair{96, 40}, {64, 32}, {72, 72}}) {
    const std::int64_t size = std::int64_t{hidden} * width;
    const Floats gate = random_floats(kExperts * size, random);
    const Floats up = random_floats(kExperts * size, random);
    const Floats down = random_floats(kExperts * size, random);
    TensorFile file;
    Floats both;
    for (int expert = 0; expert < kExperts; ++expert) {
      const auto own = [&](const Floats& all) { return Floats(&all[expert * size], &all[expert * size] + size); };
      const std::string name = "separate.experts." + std::to_string(expert);
      file.add(name + ".gate_proj.weight", {width, hidden}, own(gate));
      file.add(name + ".up_proj.weight", {width, hidden}, own(up));
      file.add(name + ".down_proj.weight", {hidden, width}, own(down));
      for (const Floats& part : {own(gate), own(up)}) both.insert(both.end(), part.begin(), part.end());
    }
    file.add("fused.experts.gate_up_proj", {kExperts, 2 * width, hidden}, both);
    file.add("fused.experts.down_proj", {kExperts, hidden, width}, down);
    file.add("granite.input_linear.weight", {kExperts, 2 * width, hidden}, both);
    file.add("granite.output_linear.weight", {kExperts, hidden, width}, down);
    file.add("transposed.experts.gate_up_proj", {kExperts, hidden, 2 * width}, transposed(both, 2 * width, hidden));
    file.add("transposed.experts.down_proj", {kExperts, width, hidden}, transposed(down, hidden, width));
    const Folder folder;
    file.write(folder.path());
    const auto checkpoint = open_safetensors(folder.path());

    for (const Encoding encoding :
         {Encoding{}, Encoding{DType::bf16}, Encoding{.coding = coding::kQ8}, Encoding{.coding = coding::kQ4}}) {
      for (const char* layout : {"separate", "fused", "granite", "transposed"}) {
        SCOPED_TRACE(std::string(layout) + " " + to_string(encoding) + " " + std::to_string(hidden));
        const Module w = Module(*checkpoint, encoding, DType::f32)[layout];
        const ExpertWeights weights = read_expert_weights(w, {{}, "count", kExperts}, {{}, "width", width}, hidden);
        const auto held = [&](const Floats& values, std::int64_t columns) {
          return Weight::from_values("", std::ssize(values) / columns, columns, encoding, values).read_floats();
        };
        EXPECT_EQ(weights.gate.read_floats(), held(gate, hidden));
        EXPECT_EQ(weights.up.read_floats(), held(up, hidden));
        EXPECT_EQ(weights.down.read_floats(), held(down, width));
        // Otherwise each program would pack a copy of its own.
        EXPECT_TRUE(read_expert_weights(w, {{}, "count", kExperts}, {{}, "width", width}, hidden).up == weights.up);
      }
    }
  }
}

// Element i is the 16 bits of i.
class CountingSource final : public WeightSource {
 public:
  DType stored_type() const override { return DType::bf16; }
  void read(std::int64_t first, std::int64_t count, void* to) const override {
    ++reads;
    std::iota(static_cast<std::uint16_t*>(to), static_cast<std::uint16_t*>(to) + count, first);
  }

  mutable std::atomic<int> reads = 0;
};

TEST(TransposedSource, FetchesEachBandOnceInLongReadsAndThenLetsItGo) {
  constexpr int kMatrices = 4;
  constexpr int kRows = 80;
  constexpr int kColumns = 150;
  constexpr int kThreads = 3;
  const auto stored = std::make_shared<CountingSource>();
  const auto source = make_transposed_source(stored, kRows, kColumns, {kRows / 2});
  for (int round = 1; round <= 2; ++round) {
    std::vector<std::uint16_t> values(kMatrices * kRows * kColumns);
    {
      std::vector<std::jthread> threads(kThreads);
      for (int thread = 0; thread < kThreads; ++thread) {
        threads[thread] = std::jthread([&, thread] {
          constexpr std::int64_t kLength = 1001;
          for (std::int64_t first = thread * kLength; first < std::ssize(values); first += kThreads * kLength) {
            source->read(first, std::min(kLength, std::ssize(values) - first), &values[first]);
          }
        });
      }
    }
    for (int i = 0; i < std::ssize(values); ++i) {
      const int row = i / kColumns;
      ASSERT_EQ(values[i], (row / kRows * kColumns + i % kColumns) * kRows + row % kRows) << i;
    }
    EXPECT_EQ(stored->reads, round * kMatrices * 2 * ceil_div(kColumns, 64));
  }
}

TEST(Routers, AreNeverQuantised) {
  for (const char* fixture : {"qwen3_moe", "qwen3_vl_moe", "glm4_moe", "granitemoe", "gemma4", "qwen3_5_moe"}) {
    const Graph graph = load_model(fixture_folder(fixture), {.quantization = "q4"})->text_graph(DType::f32);
    int routers = 0;
    for (const NodePtr& node : graph.nodes()) {
      if (const auto* experts = node->as<op::ExpertLinear>()) {
        EXPECT_EQ(experts->product.weight.encoding().code_bits(), 4) << fixture;
      } else if (node->as<op::Route>() != nullptr) {
        EXPECT_EQ(node->inputs.front().node->as<op::Linear>()->weight.encoding(), Encoding{DType::bf16}) << fixture;
        ++routers;
      }
    }
    EXPECT_EQ(routers, 2) << fixture;
  }
}

TEST(ModelSize, TellsActiveWeightsFromHeldOnes) {
  const ModelSize size =
      measure(*load_model("configs/shapes/qwen3-30b-a3b", {.dummy_weights = true}), *make_cpu_backend({}));
  constexpr std::int64_t kLayers = 48;
  constexpr std::int64_t kHidden = 2048;
  constexpr std::int64_t kExpert = kHidden * 3 * 768;
  constexpr std::int64_t kAttention = kHidden * 128 * 2 * (32 + 4);
  constexpr std::int64_t kRouter = kHidden * 128;
  constexpr std::int64_t kTable = kHidden * 151936;
  EXPECT_EQ(size.experts, 128);
  EXPECT_EQ(size.expert_bytes, 2 * kLayers * kExpert);
  EXPECT_EQ(size.step_bytes, 2 * (kLayers * (kAttention + kRouter) + kTable));
  EXPECT_EQ(size.weight_bytes, size.step_bytes + 128 * size.expert_bytes + 2 * kTable);
  EXPECT_EQ(size.token_products + size.logit_row_products, kLayers * (kAttention + kRouter + 8 * kExpert) + kTable);
}

// Even routing gives 128 * (1 - (120 / 128)^32) = 111.8. A prompt's tokens are the hard case: they attend to each
// other.
TEST(DummyWeights, Spread32TokensOverAbout112Of128ExpertsInEveryLayer) {
  constexpr int kTokens = 32;
  constexpr int kSteps = 4;
  for (const char* shape : {"qwen3-30b-a3b", "glm-4.5-air", "gemma-4-26b-a4b", "qwen3.5-35b-a3b", "gpt-oss-20b"}) {
    Json config = Json::parse(std::ifstream(fs::path("configs/shapes") / shape / "config.json"));
    if (config["model_type"] == "gemma4") {  // its decoder alone, as deep as the others
      config = Json(config["text_config"]);
      config.update({{"model_type", "gemma4"}, {"num_hidden_layers", 48}, {"num_global_key_value_heads", 1}});
    }
    // GLM's dense and shared widths keep their ratio to the hidden size.
    Json& text = config.contains("text_config") ? config["text_config"] : config;
    text.merge_patch(Json::parse(R"({"hidden_size": 256, "num_attention_heads": 1, "num_key_value_heads": 1,
        "intermediate_size": 684, "moe_intermediate_size": 8, "n_shared_experts": 11, "vocab_size": 1024,
        "num_experts": 128, "num_local_experts": 128, "num_experts_per_tok": 8, "shared_expert_intermediate_size": 64,
        "linear_num_key_heads": 1, "linear_num_value_heads": 2})"));
    if (config["model_type"] == "gpt_oss") text.update({{"intermediate_size", 32}, {"num_hidden_layers", 36}});
    config.erase("vision_config");
    const Folder folder;
    std::ofstream(folder.path() / "config.json") << config;
    const auto model = load_model(folder.path(), {.dummy_weights = true});
    const auto backend = make_cpu_backend({.threads = 1});

    std::vector<std::int32_t> counting(kTokens * kSteps);
    std::iota(counting.begin(), counting.end(), 0);
    const CachePlan& cache = model->info().cache;
    const int page_size = backend->device().page_size;
    const auto blocks = consecutive_blocks(cache.groups, kTokens * kSteps, kTokens, page_size);
    backend->allocate_cache(cache.layout, peak_blocks(cache.groups, kTokens * kSteps, kTokens, page_size));
    const SequencePositions positions;
    std::vector<Plan> plans(kSteps);
    for (int step = 0; step < kSteps; ++step) {
      const auto tokens = std::span(counting).subspan(step * kTokens, kTokens);
      Chunk chunk{.past = step * kTokens, .count = kTokens, .tokens = tokens, .cache = blocks};
      chunk.positions = &positions;
      chunk.scored = tokens;  // so that all reach the last layer's experts
      plans[step].chunks = {chunk};
    }
    const RunnerOptions options{
        {.tokens = kTokens, .sequences = 1, .logit_rows = kTokens, .context = kTokens * kSteps}};
    const std::vector<double> reached = count_experts_reached(*model, *backend, options, plans);
    ASSERT_GE(reached.size(), text["num_hidden_layers"].get<int>() - 1) << shape;
    EXPECT_THAT(reached, ::testing::Each(::testing::DoubleNear(112, 8))) << shape;
    EXPECT_NEAR(std::accumulate(reached.begin(), reached.end(), 0.0) / reached.size(), 112, 3) << shape;
  }
}

}  // namespace
}  // namespace windlass
