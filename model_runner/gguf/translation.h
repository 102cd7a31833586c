// A GGUF model in transformers' terms, which is all that the families know.
#pragma once

#include <nlohmann/json.hpp>

#include "model_runner/gguf/tensor.h"
#include "model_runner/gguf/tokens.h"

namespace windlass::gguf {

using Json = nlohmann::json;

// The metadata under one prefix, such as "llama.".
class Keys {
 public:
  Keys(const Container& file, std::string prefix) : all_(file.metadata()), prefix_(std::move(prefix)) {}

  bool has(const std::string& key) const { return all_.has(prefix_ + key); }
  template <class T>
  T get(const std::string& key) const {
    return all_.get<T>(prefix_ + key);
  }
  template <class T>
  T get(const std::string& key, T fallback) const {
    return all_.get(prefix_ + key, std::move(fallback));
  }
  // A count, small enough that three of them multiply safely. Of a list with one for each layer, the given item.
  std::int64_t size(const std::string& key, std::size_t layer = 0) const;
  std::int64_t size_or(const std::string& key, std::int64_t fallback) const { return has(key) ? size(key) : fallback; }
  [[noreturn]] void refuse(const std::string& key, const std::string& problem) const {
    all_.refuse(prefix_ + key, problem);
  }

  // Sets `to[name]`, if the key is there.
  template <class T>
  void copy(const std::string& key, Json& to, const char* name) const {
    if (has(key)) to[name] = get<T>(key);
  }

 private:
  Config all_;
  std::string prefix_;
};

std::vector<std::int64_t> mrope_section(const Keys& keys);
// These two take an mmproj file.
std::string projector_of(const Container& file);
std::vector<int> deepstack_blocks(const Container& file);

// The decoder's config.json, as a text-only model has it. M-RoPE's sections are left for the tower to add.
Json decoder_config(const Container& file);
// `config` is that.
void add_decoder_tensors(const Container& file, const Json& config, NamedTensors& tensors);

struct Tower {
  Json config;  // all of config.json
  Json image_processor;
};

// Whether this mmproj file's tower can feed that decoder.
bool tower_fits(const Container& projector, const Container& decoder, const Tokens& tokens);
// `text` is the decoder's config.
Tower tower_config(const Container& projector, const Container& decoder, const Tokens& tokens, const Json& text);
void add_tower_tensors(const Container& projector, NamedTensors& tensors);

// A tensor's name, such as blk.3.attn_q.weight, in three parts. The layer is -1 where there is none.
struct Name {
  Name(const std::string& whole, std::string_view layer_prefix);

  int layer = -1;
  std::string module;
  std::string part;  // with its dot, or empty
};

using Renaming = std::map<std::string, std::string, std::less<>>;

}  // namespace windlass::gguf
