#include "model_runner/checkpoint/recipes.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <tuple>

#include "model_runner/checkpoint/packed_format.h"
#include "model_runner/checkpoint/scrambled.h"

namespace windlass {
namespace {

constexpr std::string_view kLayers = "model.layers.";
constexpr std::string_view kEmbedding = "model.embed_tokens";

// Quantising billions of random weights would take minutes. So only a few rows are, and every row is then made of short
// runs from those.
constexpr std::int64_t kPoolRows = 61;
constexpr std::int64_t kRunColumns = 128;

class RandomCodes final : public CodedSource {
 public:
  RandomCodes(const std::string& name, std::shared_ptr<const CodedRows> pool)
      : CodedSource(pool->columns, pool->coding), pool_(std::move(pool)) {
    for (const unsigned char letter : name) seed_ = scrambled(seed_ + letter);
  }

  void read_codes(std::int64_t first, std::int64_t count, CodedRows& to, std::int64_t place) const override {
    const std::int64_t run = ceil_div(kRunColumns, to.group);
    for (std::int64_t row = 0; row < count; ++row) {
      for (std::int64_t group = 0; group < to.groups; group += run) {
        const auto drawn = static_cast<std::int64_t>(scrambled(seed_ + (first + row) * to.groups + group) % kPoolRows);
        const auto copy = [&](const auto& from, auto& into, std::int64_t each) {
          if (from.empty()) return;
          std::copy_n(&from[(drawn * to.groups + group) * each], std::min(run, to.groups - group) * each,
                      &into[((place + row) * to.groups + group) * each]);
        };
        copy(pool_->codes, to.codes, to.group);
        copy(pool_->scales, to.scales, 1);
        copy(pool_->zeros, to.zeros, 1);
        copy(pool_->fractional_zeros, to.fractional_zeros, 1);
      }
    }
  }

 private:
  std::shared_ptr<const CodedRows> pool_;
  std::uint64_t seed_ = 0;
};

class RecipeCheckpoint final : public Checkpoint {
 public:
  RecipeCheckpoint(std::unique_ptr<Checkpoint> dummy, Recipe recipe)
      : dummy_(std::move(dummy)), recipe_(std::move(recipe)) {}

  DType type() const override { return dummy_->type(); }
  bool has_module(const std::string& /*name*/) const override { return false; }

  std::shared_ptr<const WeightSource> tensor(const std::string& name, const TensorShape& shape) const override {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<const WeightSource>& source = sources_[name];
    if (source) return source;
    source = dummy_->tensor(name, shape);
    const std::string module = name.substr(0, name.rfind(".weight"));
    const bool is_projection =
        module.starts_with(kLayers) && module.find("_proj") != std::string::npos && !module.ends_with("bias");
    if (shape.size() < 2 || (!is_projection && module != "lm_head" && module != kEmbedding)) return source;
    if (const std::optional<Coding> coding = recipe_(module, shape.back()))
      source = std::make_shared<RandomCodes>(name, pool_for(name, shape, *coding));
    return source;
  }

 private:
  // Tensors whose names differ only in their numbers have the same distribution.
  std::shared_ptr<const CodedRows> pool_for(std::string name, const TensorShape& shape, const Coding& coding) const {
    std::erase_if(name, [](char letter) { return letter >= '0' && letter <= '9'; });
    std::shared_ptr<CodedRows>& pool = pools_[{name, shape.back(), to_string(coding)}];
    if (pool) return pool;
    pool = std::make_shared<CodedRows>(kPoolRows, shape.back(), coding);
    const std::string own_name = std::to_string(shape.back()) + "." + name;
    quantise_rows(*dummy_->tensor(own_name, {kPoolRows, shape.back()}), 0, kPoolRows, *pool, 0);
    return pool;
  }

  std::unique_ptr<Checkpoint> dummy_;
  Recipe recipe_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::shared_ptr<const WeightSource>> sources_;
  mutable std::map<std::tuple<std::string, std::int64_t, std::string>, std::shared_ptr<CodedRows>> pools_;
};

}  // namespace

Recipe recipe_of(const Config& quantization) {
  return [format = std::shared_ptr(read_packed_format(quantization))](const std::string& module, std::int64_t) {
    return module == kEmbedding ? std::nullopt : format->coding_of(module);
  };
}

// The head has six bits. So have v and down in the first and last eighths of the layers, and in a third of the rest.
// Rows that are not whole blocks of 256 take a wider type, of blocks of 32.
Recipe q4_k_m_recipe(int layers, bool tied) {
  return [=](const std::string& module, std::int64_t columns) {
    const bool has_whole_blocks = columns % 256 == 0;
    bool is_wide = module == "lm_head" || (tied && module == kEmbedding);
    if (module.ends_with(".v_proj") || module.ends_with("down_proj")) {
      const int layer = std::stoi(module.substr(kLayers.size()));
      is_wide = layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
    }
    if (is_wide) return has_whole_blocks ? coding::kQ6Halves : coding::kQ8;
    if (module.find("qkv") != std::string::npos) return coding::kQ5Offset;
    return has_whole_blocks ? coding::kQ4Offset : coding::kQ5;
  };
}

std::unique_ptr<Checkpoint> follow_recipe(std::unique_ptr<Checkpoint> dummy, Recipe recipe) {
  return std::make_unique<RecipeCheckpoint>(std::move(dummy), std::move(recipe));
}

}  // namespace windlass
