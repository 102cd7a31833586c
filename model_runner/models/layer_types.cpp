#include "model_runner/models/layer_types.h"

#include <algorithm>

namespace windlass {
namespace {

std::string name_of(LayerType type) {
  if (type == LayerType::full_attention) return "full_attention";
  return type == LayerType::sliding_attention ? "sliding_attention" : "linear_attention";
}

}  // namespace

std::vector<LayerType> read_layer_types(const Config& text, int layers, LayerType other,
                                        const std::function<bool(int layer)>& is_full) {
  const auto names = text.get<std::vector<std::string>>("layer_types", {});
  const bool listed = text.has("layer_types");
  // A longer list serves a model cut short by --hf-overrides.
  if (listed && std::ssize(names) < layers) text.refuse("layer_types", "has fewer items than num_hidden_layers");
  std::vector<LayerType> types;
  for (int layer = 0; layer < layers; ++layer) {
    const bool full = listed ? names[layer] == "full_attention" : is_full(layer);
    if (listed && !full && names[layer] != name_of(other)) {
      text.refuse("layer_types", "is not supported: this model_type has no " + names[layer] + " layers");
    }
    types.push_back(full ? LayerType::full_attention : other);
  }
  return types;
}

LayerTypes full_attention_only(const Config& text, int layers) {
  if (!text.has("layer_types") && text.get("use_sliding_window", false) &&
      text.get<std::int64_t>("max_window_layers", 0) < layers) {
    text.refuse("use_sliding_window", "is not supported: this model_type has no sliding window");
  }
  return {read_layer_types(text, layers, LayerType::full_attention, [](int) { return true; })};
}

int read_window(const Config& text, int fallback) {
  return text.size("sliding_window", text.is_null("sliding_window") ? 0 : fallback);
}

LayerTypes read_sliding_layers(const Config& text, int layers, int window,
                               const std::function<bool(int layer)>& is_full) {
  LayerTypes result{read_layer_types(text, layers, LayerType::sliding_attention, is_full), window};
  if (window == 0 && std::ranges::count(result.types, LayerType::sliding_attention) > 0) {
    text.refuse("sliding_window", "must be set and in use, since some layers are sliding_attention");
  }
  return result;
}

LayerTypes one_window(const Config& text, int layers, int window) {
  LayerTypes result = read_sliding_layers(text, layers, window, [&](int) { return window == 0; });
  if (window != 0 && std::ranges::count(result.types, LayerType::full_attention) > 0) {
    text.refuse("layer_types", "is not supported: in this model_type, sliding_window applies to every layer");
  }
  return result;
}

LayerTypes window_if_set(const Config& text, int layers) { return one_window(text, layers, read_window(text, 0)); }

int read_qwen_window(const Config& text) { return text.get("use_sliding_window", false) ? read_window(text, 4096) : 0; }

LayerTypesReader qwen_layer_types(int max_window_layers) {
  return [=](const Config& text, int layers) {
    const int window = read_qwen_window(text);
    return read_sliding_layers(text, layers, window, [&](int layer) {
      return window == 0 || layer < text.get<std::int64_t>("max_window_layers", max_window_layers);
    });
  };
}

}  // namespace windlass
