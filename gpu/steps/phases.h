// The phases of kernels/arguments.h as the host holds them, with regions in place of addresses.
#pragma once

#include <array>
#include <set>
#include <variant>

#include "gpu/kernels/arguments.h"
#include "gpu/layout/block_coding.h"
#include "gpu/layout/weight_packing.h"
#include "gpu/runtime/device.h"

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
using RoutePhase = Phase<args::Route>;
using SortPhase = Phase<args::Sort>;
using TermsPhase = Phase<args::Terms>;
using LoopPhase = Phase<args::Loop>;
using DeltaPhase = Phase<args::Delta>;

// What a program's phases may meet. Kernels have code only for that, since code costs registers and time to build.
struct PhaseFeatures {
  bool ragged = false;  // rows or heads whose width may not be a multiple of 4
  bool head_norms = false;
  bool post_norms = false;  // with a residual
  bool experts = false;
  bool expert_biases = false;
  bool expert_scales = false;
  bool factors = false;
  bool four_sections = false;
  bool gate_limits = false;
  bool fp8_cache = false;
  bool f32_products = false;     // beside which the approximations of the tensor-core tiers would show
  bool wide_head_norms = false;  // of heads that take two warps
  std::set<int> activations{};   // as kernels name them, other than none
  std::set<int> ropes{};

  // For kernels/plain_epilogue.cl.
  bool has_rare() const { return four_sections || gate_limits || factors || fp8_cache || expert_biases; }

  std::map<std::string, std::int64_t> defines() const {
    return {{"MAY_BE_RAGGED", ragged}, {"HEAD_NORMS", head_norms},         {"POST_NORMS", post_norms},
            {"EXPERTS", experts},      {"EXPERT_BIASES", expert_biases},   {"EXPERT_SCALES", expert_scales},
            {"FACTORS", factors},      {"FOUR_SECTIONS", four_sections},   {"GATE_LIMITS", gate_limits},
            {"FP8_CACHE", fp8_cache},  {"TWO_WARP_NORMS", wide_head_norms}};
  }
};

// What a build of the persistent kernel multiplies.
struct PersistentForm {
  int token_tile = 0;
  DType type = DType::bf16;
  BlockCoding coding{};

  auto operator<=>(const PersistentForm&) const = default;
};

enum class Method : std::uint8_t {
  split,       // one launch leaves partial sums, and another finishes them
  persistent,  // the same, inside the persistent kernel
  tiles,       // one launch does both; of the shares, it reads only the rows and the depth
  unsplit,     // the kernel for `split` takes whole tiles, and finishes them
  one_row,     // one launch does both, and the norm before
};

// A launch that rewrites one of a product's inputs into scratch first, as its kernel wants it.
struct Staging {
  enum class Input : std::uint8_t { weights, operand };  // expand_codes.cl and round_operand.cl

  Input input = Input::weights;
  Kernel* kernel = nullptr;  // or none
  std::int64_t groups = 0;
  Region to{};
  Region factors{};  // of the operand's rows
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
  Staging staging{};
};

struct Dispatch {
  PreparePhase prepare;
  SortPhase sort;
};

// The weighted sum of experts' outputs, with its epilogue.
struct Summation {
  TermsPhase terms;
  EpiloguePhase epilogue;
};

using Link = std::variant<Multiplication, PreparePhase, AttendPhase, RoutePhase, SortPhase, Dispatch, Summation,
                          LoopPhase, DeltaPhase>;

// Whether kernels/plain_epilogue.cl can run it.
inline bool can_finish_alone(const args::Epilogue& epilogue) {
  return epilogue.ragged == 0 && epilogue.has_head_norm == 0;
}

// What profiles call a product.
inline std::string product_name(const Multiplication& multiplication) {
  const args::Shares& shares = multiplication.product.record.shares;
  return std::to_string(2 * multiplication.epilogue.record.pairs) + " x " +
         std::to_string(shares.depth * kTileColumns) + (shares.expert_tiles > 0 ? " of experts" : "");
}

// What a work-group may declare in the wgmma tier.
inline constexpr int kHopperLocalBytes = 227 * 1024;

static_assert(static_cast<int>(Activation::tanh) == args::kTanh);

constexpr int code_of(Activation function) { return static_cast<int>(function); }
constexpr int code_of(Pairing pairing) {
  return pairing == Pairing::rotate_half ? args::kRotateHalf : args::kInterleaved;
}

}  // namespace windlass::gpu
