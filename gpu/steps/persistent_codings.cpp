#include "gpu/steps/persistent_codings.h"

#include <algorithm>

#include "gpu/layout/weight_packing.h"

namespace windlass::gpu {
namespace {

constexpr std::size_t kCodingsInABuild = 8;  // FOR_OWN_CODING in kernels/persistent_codes.cl
constexpr int kPlainBytes = args::kTileHeight * args::kTileWidth * 2;
constexpr int kSwizzleBytes = 1024;

// Coded blocks are too small to be worth a barrier each, so a stage has about as many bytes of them as of floats.
// wgmma takes them by twos, and beside a wide tile's rows of x there is room for no more.
int blocks_in_a_stage(const BlockCoding& coding, int token_tile) {
  constexpr int kMostBytes = 21 * 1024;
  const int fit = std::min(4, kMostBytes / coding.block_bytes());
  return token_tile <= args::kRowsInNarrowTile ? fit : token_tile <= 32 ? fit / 2 * 2 : 2;
}

}  // namespace

std::map<std::string, std::int64_t> coding_defines(std::span<const BlockCoding> codings, const BlockCoding& own,
                                                   int token_tile) {
  // A router's weights stay in 16 bits among codes, and must not end the launch. So every build takes them too.
  const bool has_floats = !codings.front();
  if (has_floats) codings = codings.subspan(1);
  const std::size_t place = own ? std::ranges::find(codings, own) - codings.begin() : 0;
  codings = codings.subspan(place / kCodingsInABuild * kCodingsInABuild);

  std::map<std::string, std::int64_t> defines{{"ALSO_PLAIN", has_floats && !codings.empty()}};
  int stage_blocks = 1;
  int stage_bytes = kPlainBytes;
  for (std::size_t i = 0; i < kCodingsInABuild; ++i) {
    defines["CODING_" + std::to_string(i)] = i < codings.size() ? codings[i].number() : 0;
    if (i >= codings.size()) continue;
    const int blocks = blocks_in_a_stage(codings[i], token_tile);
    stage_blocks = std::max(stage_blocks, blocks);
    stage_bytes = std::max(stage_bytes, blocks * codings[i].block_bytes());
  }
  defines.insert({{"STAGE_BLOCKS", stage_blocks}, {"WEIGHT_BYTES", round_up(stage_bytes, kSwizzleBytes)}});
  return defines;
}

}  // namespace windlass::gpu
