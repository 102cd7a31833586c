// The digest behind cache keys and download checks.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>

struct evp_md_ctx_st;

namespace windlass {

// Throws std::runtime_error if OpenSSL fails.
class Sha256 {
 public:
  Sha256();

  template <class Range>
  Sha256& add(const Range& values) {
    return add_bytes(std::as_bytes(std::span(values)));
  }
  std::array<std::uint8_t, 32> finish();

 private:
  Sha256& add_bytes(std::span<const std::byte> bytes);

  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace windlass
