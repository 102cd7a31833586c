// Multiplies a block of CODE_BITS weights in local memory by rows of x of TYPE. Each of eight warps has one slab, and
// turns its codes into TYPE in registers, two at a time.
#include "coded.cl"
#include "ptx.cl"

// With a small integer in their low bits, these are 128 or 1,024 plus that integer.
#define OFFSETS (TYPE == BF16 ? 0x43004300u : 0x64006400u)

// (bits & mask) ^ other, which the compiler would make two instructions.
INLINE uint mask_into(uint bits, uint mask, uint other) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(bits) : "r"(mask), "r"(other));
  return bits;
}

// (a - b) * scale for both halves. sm_80 has only fma for bf16.
#define SCALE_DIFFERENCE(type, minus_one)                                                                       \
  asm("{ fma.rn." type " %0, %1, %3, %0; fma.rn." type " %0, %0, %2, %4; }"                                     \
      : "+r"(a) : "r"(b), "r"(scale), "r"(minus_one), "r"(0x80008000u))
INLINE uint scale_difference(uint a, uint b, uint scale) {
  if (TYPE == BF16) {
    SCALE_DIFFERENCE("bf16x2", 0xbf80bf80u);
  } else {
    SCALE_DIFFERENCE("f16x2", 0xbc00bc00u);
  }
  return a;
}

// The pair in the low bits of each half of `codes`. `zero` has OFFSETS added.
INLINE uint decode_pair(uint codes, uint zero, uint scale) {
  if (CODE_BITS == 4) return scale_difference(mask_into(codes, 0x000f000fu, OFFSETS), zero, scale);
  // Only 7 bits fit beside a bf16 offset, so the sign bit doubles the offset that is taken away instead.
  return scale_difference(mask_into(codes, 0x007f007fu, OFFSETS), mask_into(codes, 0x00800080u, OFFSETS), scale);
}

// A lane's scales and zeros for 32 columns of its two rows, in both halves of each word.
typedef struct {
  uint2 scales, zeros;
} Grouping;

INLINE Grouping grouping_of(uint scales, uint zeros, int group) {
  const float2 wide = unpack2(F16, scales);
  const Grouping grouping = {
      TYPE == BF16 ? pack4(BF16, wide.xxyy) : (uint2)(pick_bytes(scales, 0, 0x1010), pick_bytes(scales, 0, 0x3232)),
      (uint2)(pick_bytes(zeros, OFFSETS, 0x5050 + 0x202 * group), pick_bytes(zeros, OFFSETS, 0x5151 + 0x202 * group))};
  return grouping;
}

// The left operand for 16 columns: from one word at 4 bits, and two at 8.
INLINE uint4 decode_fragment(uint2 words, Grouping g) {
  const uint4 pairs = CODE_BITS == 4 ? words.xxxx >> (uint4)(0, 4, 8, 12) : words.xxyy >> (uint4)(0, 8, 0, 8);
  return (uint4)(decode_pair(pairs.x, g.zeros.x, g.scales.x), decode_pair(pairs.y, g.zeros.y, g.scales.y),
                 decode_pair(pairs.z, g.zeros.x, g.scales.x), decode_pair(pairs.w, g.zeros.y, g.scales.y));
}

// `operand` has `tokens` rows of one tile of x, and `sums` a fragment for each 8 of them. Only the first `used`
// matter.
INLINE void multiply_coded(uint block, uint operand, int tokens, int used, float* sums) {
  const int thread = get_local_id(0), lane = lane_index();
  const uint codes = block + thread / 32 * (CODE_BYTES(CODE_BITS) / 8) + 16 * lane;
  const uint4 first = load_local_4(codes), second = CODE_BITS == 8 ? load_local_4(codes + 512) : first;
  const uint2 scales = load_local_2(block + CODE_BYTES(CODE_BITS) + thread / 4 * 8);
  const uint zeros = CODE_BITS == 4 ? load_local_1(block + CODE_BYTES(4) + SCALE_BYTES + thread / 4 * 4) : 0;
  UNROLL for (int group = 0; group < 2; group++) {
    const Grouping grouping = grouping_of(group == 0 ? scales.x : scales.y, zeros, group);
    const uint4 words = CODE_BITS == 8 ? (group == 0 ? first : second) : (group == 0 ? first.xxyy : first.zzww);
    const uint4 left = decode_fragment(words.xy, grouping), right = decode_fragment(words.zw, grouping);
    const uint own = operand + 2 * (uint)tiled_index(lane % 8, 32 * group + lane / 8 * 8, TILE_COLUMNS);
    UNROLL for (int token = 0; token < tokens; token += 8) {
      if (token >= 32 && (token & ~31) >= used) continue;
      const uint4 x = load_blocks(own + token * 2 * TILE_COLUMNS);
      mma(TYPE, sums + token / 2, left, x.xy);
      mma(TYPE, sums + token / 2, right, x.zw);
    }
  }
}
