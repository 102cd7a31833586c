#include "model_runner/checkpoint/recipes.h"

#include <map>
#include <mutex>

#include "model_runner/checkpoint/packed_format.h"

namespace windlass {
namespace {

constexpr std::string_view kLayers = "model.layers.";
constexpr std::string_view kEmbedding = "model.embed_tokens";

class QuantisingSource final : public CodedSource {
 public:
  QuantisingSource(std::shared_ptr<const WeightSource> floats, std::int64_t columns, const Coding& coding)
      : CodedSource(columns, coding), floats_(std::move(floats)) {}

  void read_codes(std::int64_t first, std::int64_t count, CodedRows& to, std::int64_t place) const override {
    quantise_rows(*floats_, first, count, to, place);
  }

 private:
  std::shared_ptr<const WeightSource> floats_;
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
      source = std::make_shared<QuantisingSource>(source, shape.back(), *coding);
    return source;
  }

 private:
  std::unique_ptr<Checkpoint> dummy_;
  Recipe recipe_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::shared_ptr<const WeightSource>> sources_;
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
