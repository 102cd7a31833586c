// The phases of kernels/arguments.h as the host holds them, with regions in place of addresses.
#pragma once

#include <array>
#include <variant>

#include "gpu/kernels/arguments.h"
#include "gpu/runtime/device.h"
#include "gpu/weight_packing.h"

namespace windlass::gpu {

template <class Record>
struct Phase {
  Record record{};
  std::array<Region, std::extent_v<decltype(Record::at)>> at{};
};

using PreparePhase = Phase<args::Prepare>;
using ProductPhase = Phase<args::Product>;
using AttendPhase = Phase<args::Attend>;
using EpiloguePhase = Phase<args::Epilogue>;

// What a build of the persistent kernel multiplies.
struct PersistentForm {
  int token_tile = 0;
  DType type = DType::bf16;
  int code_bits = 0;

  auto operator<=>(const PersistentForm&) const = default;
};

enum class Method : std::uint8_t {
  split,       // one launch leaves partial sums, and another finishes them
  persistent,  // the same, inside the persistent kernel
  tiles,       // one launch does both; of the shares, it reads only the rows and the depth
};

// A product with its epilogue.
struct Multiplication {
  Method method = Method::split;
  Kernel* kernel = nullptr;  // none for the persistent kernel, whose build `form` names
  PersistentForm form;
  std::int64_t groups = 0;
  int tile_width = kTileRows;  // in outputs
  ProductPhase product;
  EpiloguePhase epilogue;
};

using Link = std::variant<Multiplication, PreparePhase, AttendPhase>;

// What profiles call a product.
inline std::string product_name(const args::Epilogue& epilogue, int depth) {
  return std::to_string(2 * epilogue.pairs) + " x " + std::to_string(depth * kTileColumns);
}

// What a work-group may declare in the wgmma tier.
inline constexpr int kHopperLocalBytes = 227 * 1024;

static_assert(static_cast<int>(Activation::quick_gelu) == args::kQuickGelu);

constexpr int code_of(Activation function) { return static_cast<int>(function); }
constexpr int code_of(Pairing pairing) {
  return pairing == Pairing::rotate_half ? args::kRotateHalf : args::kInterleaved;
}

}  // namespace windlass::gpu
