// The prefix cache's keys: a chain of SHA-256 digests, one for each full page of a sequence.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "model_runner/media.h"

namespace windlass {

class PageKeys {
 public:
  PageKeys() = default;
  // Chains share keys only if their salts are equal. The salt is where anything else that changes the KV belongs.
  PageKeys(std::string_view salt, int page_size);

  // Covers the tokens up to the page's end, and the digest and offset of each image among them. Every call must give
  // the same sequence, which may have grown.
  Digest key(int page, std::span<const TokenId> tokens, std::span<const MediaSpan> media);

  // The sequence takes the long RoPE frequencies, which change all its keys and values.
  void use_long_rope();
  bool has_long_rope() const { return has_long_rope_; }

 private:
  bool has_long_rope_ = false;
  int page_size_ = 0;
  std::vector<Digest> chain_;  // the salt's digest, then the keys computed so far
};

}  // namespace windlass
