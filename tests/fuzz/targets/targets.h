// Each target gives one of our parsers arbitrary bytes, and throws if it breaks a promise.
#pragma once

#include <array>
#include <stdexcept>
#include <string>
#include <string_view>

namespace windlass::fuzz {

// A body, which goes to every POST route of a tiny vision model.
void requests(std::string_view input);
// The same for an embedding model and a reranker.
void retrieval_requests(std::string_view input);
// A header, if it opens with a brace; otherwise a whole file.
void safetensors(std::string_view input);
// A whole file, which is opened as a model and as a tokenizer.
void gguf_file(std::string_view input);
// A config.json, which is loaded with dummy weights.
void model_config(std::string_view input);
// A tokenizer.model.
void sentencepiece_model(std::string_view input);
// A file for --config, which is read as TOML and as YAML.
void config_file(std::string_view input);
// A letter that picks the syntax, then a reply.
void tool_calls(std::string_view input);
// Stop strings between bars, a newline, then a reply.
void stop_strings(std::string_view input);

struct Target {
  std::string_view name;  // and its folder in corpus/
  void (*run)(std::string_view input);
  bool takes_json;
};

inline constexpr std::array kTargets{
    Target{"requests", requests, true},         Target{"retrieval_requests", retrieval_requests, true},
    Target{"safetensors", safetensors, true},   Target{"gguf", gguf_file, false},
    Target{"model_config", model_config, true}, Target{"sentencepiece", sentencepiece_model, false},
    Target{"config_file", config_file, false},  Target{"tool_calls", tool_calls, false},
    Target{"stop_strings", stop_strings, false}};

inline void require(bool holds, const std::string& promise) {
  if (!holds) throw std::logic_error("broken promise: " + promise);
}

}  // namespace windlass::fuzz
