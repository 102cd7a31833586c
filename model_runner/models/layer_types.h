// Which kind of mixer each layer of a decoder has.
#pragma once

#include <functional>

#include "model_runner/checkpoint/config.h"

namespace windlass {

enum class LayerType : std::uint8_t { full_attention, sliding_attention, linear_attention };

struct LayerTypes {
  std::vector<LayerType> types;
  int window = 0;  // the keys that a sliding layer sees, the query's own included
};

// A family's way to find them in its text settings. Each function here that has these parameters is one.
using LayerTypesReader = std::function<LayerTypes(const Config& text, int layers)>;

// Refuses settings that ask for anything else.
LayerTypes full_attention_only(const Config& text, int layers);

// `layer_types`, each of which must be full attention or `other`. Without that key, `is_full` decides.
std::vector<LayerType> read_layer_types(const Config& text, int layers, LayerType other,
                                        const std::function<bool(int layer)>& is_full);

// `sliding_window`, or `fallback` if it is omitted. 0 means none, as null does.
int read_window(const Config& text, int fallback);

// `layer_types` or `is_full`, among full layers and those that slide this window.
LayerTypes read_sliding_layers(const Config& text, int layers, int window,
                               const std::function<bool(int layer)>& is_full);

// Every layer slides this window, if there is one.
LayerTypes one_window(const Config& text, int layers, int window);
LayerTypes window_if_set(const Config& text, int layers);

// Qwen's window counts only with `use_sliding_window`, and from layer `max_window_layers` on.
int read_qwen_window(const Config& text);
LayerTypesReader qwen_layer_types(int max_window_layers);

}  // namespace windlass
