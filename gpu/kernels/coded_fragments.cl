// Turns a block of codes in local memory into the left operands of tensor cores, in TYPE. Each of eight warps has one
// slab, and works on two weights at a time. `coding` is always a constant.
#include "coded.cl"
#include "ptx.cl"

// In both halves of a word. With a small integer in their low bits, OFFSETS are 128 or 1,024 plus that integer.
#define OFFSETS (TYPE == BF16 ? 0x43004300u : 0x64006400u)
#define MINUS_ONES (TYPE == BF16 ? 0xbf80bf80u : 0xbc00bc00u)
#define MINUS_ZEROS 0x80008000u
#define POWERS_OF_TWO(exponent) ((TYPE == BF16 ? (127 + (exponent)) << 7 : (15 + (exponent)) << 10) * 0x10001u)

// sm_80 has no other arithmetic for bf16.
INLINE uint fma_pair(uint a, uint b, uint c) {
  if (TYPE == BF16) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  } else {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  }
  return a;
}
INLINE uint subtract_pair(uint a, uint b) { return fma_pair(b, MINUS_ONES, a); }
INLINE uint multiply_pair(uint a, uint b) { return fma_pair(a, b, MINUS_ZEROS); }

// One half of a word in both. Written thus, it becomes part of the instruction that uses it.
INLINE uint spread_half(uint word, bool high) {
  if (high) {
    asm("{ .reg .b16 l, h; mov.b32 {l, h}, %0; mov.b32 %0, {h, h}; }" : "+r"(word));
  } else {
    asm("{ .reg .b16 l, h; mov.b32 {l, h}, %0; mov.b32 %0, {l, l}; }" : "+r"(word));
  }
  return word;
}

// (bits & mask) ^ other, which the compiler would make two instructions.
INLINE uint mask_into(uint bits, uint mask, uint other) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(bits) : "r"(mask), "r"(other));
  return bits;
}

// A lane's part of a block.
typedef struct {
  uint words[8];
  uint scales[4];
  uint zeros[4];
} LaneCodes;

INLINE void load_words(uint from, int count, uint* to) {
  const uint4 words =
      count == 4 ? load_local_4(from) : count == 2 ? load_local_2(from).xyxy : (uint4)load_local_1(from);
  to[0] = words.x;
  if (count > 1) to[1] = words.y;
  if (count > 2) to[2] = words.z, to[3] = words.w;
}

INLINE void load_codes(int coding, uint block, int thread, LaneCodes* codes) {
  const int bits = BITS_OF(coding), groups = GROUPS_OF(coding), zero_words = groups * ZEROS_OF(coding) / 2;
  const uint slab = block + thread / 32 * SLAB_BYTES(coding), lane = thread % 32;
  UNROLL for (int i = 0; i < bits / 4; i++) {
    const uint4 four = load_blocks(slab + 512 * i + 16 * lane);
    codes->words[4 * i] = four.x, codes->words[4 * i + 1] = four.y;
    codes->words[4 * i + 2] = four.z, codes->words[4 * i + 3] = four.w;
  }
  UNROLL for (int i = 0; i < bits % 4; i++) codes->words[4 + i] = load_local_1(slab + 512 + 128 * i + 4 * lane);
  load_words(block + CODE_BYTES(coding) + thread / 4 * 4 * groups, groups, codes->scales);
  if (zero_words > 0) load_words(block + ZEROS_OFFSET(coding) + thread / 4 * 4 * zero_words, zero_words, codes->zeros);
}

// Each of these gives the levels of a row's two pairs in a step.
//
// Only 7 bits fit beside a bf16 offset, so the sign bit doubles the offset that is taken away instead.
INLINE uint signed_pair(uint bytes) {
  return subtract_pair(mask_into(bytes, 0x007f007fu, OFFSETS), mask_into(bytes, 0x00800080u, OFFSETS));
}
INLINE uint2 signed_levels(uint bytes) { return (uint2)(signed_pair(bytes), signed_pair(bytes >> 8)); }

INLINE uint2 narrow_levels(int coding, const LaneCodes* codes, int step, int lower) {
  const int bits = BITS_OF(coding), place = (2 * step + lower) * (bits - 4);
  const uint low = codes->words[step] >> 4 * lower;
  uint2 pairs = (uint2)(mask_into(low, 0x000f000fu, OFFSETS), mask_into(low >> 8, 0x000f000fu, OFFSETS));
  if (bits > 4) {
    const uint high = codes->words[4 + place / 8], at = place % 8;
    const uint bytes = mask_into(at > 4 ? high >> (at - 4) : high << (4 - at), bits == 5 ? 0x10101010u : 0x30303030u,
                                 low & 0x0f0f0f0fu);
    pairs = (uint2)(pick_bytes(bytes, OFFSETS, 0x5250), pick_bytes(bytes, OFFSETS, 0x5351));
  }
  const uint zero = ZEROS_OF(coding) == kWholeZeros
                        ? pick_bytes(codes->zeros[0], OFFSETS, 0x5050 + 0x101 * (step / 2 * 2 + lower))
                        : OFFSETS + pivot_of(coding) * 0x10001u;
  return (uint2)(subtract_pair(pairs.x, zero), subtract_pair(pairs.y, zero));
}

// A small float's bits, laid into a wider one's, are its value times a power of two, subnormals included. For FP8 in
// bf16 the scale makes up for that. Picks from 8 on fill a byte with its sign.
INLINE uint2 fp8_pairs(uint bytes) {
  const uint2 extended = (uint2)(pick_bytes(bytes, 0, 0xa280), pick_bytes(bytes, 0, 0xb391));
  return TYPE == BF16 ? extended << 4 & 0x87f087f0u : extended << 7 & 0xbf80bf80u;
}

INLINE uint fp4_pair(uint word, int lower) {
  const uint codes = word & (lower ? 0x00f000f0u : 0x000f000fu);
  if (TYPE == BF16) return multiply_pair(codes * (0x1040u >> 4 * lower) & 0x81c081c0u, POWERS_OF_TWO(127));
  const uint sign = codes << (12 - 4 * lower) & 0x80008000u;
  return multiply_pair(mask_into(codes << (9 - 4 * lower), 0x0e000e00u, sign), POWERS_OF_TWO(15));
}

// For the four codes in the low half of `codes`.
INLINE uint look_up(uint4 table, uint codes) {
  return pick_bytes(pick_bytes(table.x, table.y, codes & 0x7777), pick_bytes(table.z, table.w, codes & 0x7777),
                    mask_into(codes >> 1, 0x4444, 0x3210));
}

INLINE uint2 levels_of(int coding, const LaneCodes* codes, int step, int lower) {
  const uint word = codes->words[BITS_OF(coding) == 8 ? 4 * lower + step : step];
  if (LEVELS_OF(coding) == kFp8) return fp8_pairs(word);
  if (LEVELS_OF(coding) == kFp4) return (uint2)(fp4_pair(word, lower), fp4_pair(word >> 8, lower));
  if (LEVELS_OF(coding) != kIntegers) {
    const uint4 table = table_of(coding);
    return signed_levels(pick_bytes(look_up(table, word), look_up(table, word >> 16), lower ? 0x7531 : 0x6420));
  }
  return BITS_OF(coding) == 8 ? signed_levels(word) : narrow_levels(coding, codes, step, lower);
}

// What a group's levels are multiplied by, and what is then added: the upper row's in the low halves.
INLINE uint2 scales_and_addends(int coding, const LaneCodes* codes, int group) {
  uint scales = codes->scales[group];
  if (TYPE == BF16) {
    const float2 wide = unpack2(F16, scales);
    scales = pack2(BF16, wide.x, wide.y);
    if (LEVELS_OF(coding) == kFp8) scales = multiply_pair(scales, POWERS_OF_TWO(112));
  }
  if (ZEROS_OF(coding) != kFractionalZeros) return (uint2)(scales, MINUS_ZEROS);
  const float2 rest = FRACTIONAL_PIVOT - unpack2(F16, codes->zeros[group]);
  return (uint2)(scales, multiply_pair(scales, pack2(TYPE, rest.x, rest.y)));
}

INLINE uint2 decode_row(int coding, const LaneCodes* codes, int step, int lower) {
  const uint2 group = scales_and_addends(coding, codes, step * GROUPS_OF(coding) / 4);
  const uint2 levels = levels_of(coding, codes, step, lower);
  const uint scale = spread_half(group.x, lower);
  const uint addend = ZEROS_OF(coding) == kFractionalZeros ? spread_half(group.y, lower) : MINUS_ZEROS;
  return (uint2)(fma_pair(levels.x, scale, addend), fma_pair(levels.y, scale, addend));
}

// One fragment for each of the block's four steps. `thread` is the work-item's number.
INLINE void decode_block(int coding, uint block, int thread, uint4* fragments) {
  LaneCodes codes;
  load_codes(coding, block, thread, &codes);
  UNROLL for (int step = 0; step < 4; step++) {
    fragments[step] = (uint4)(decode_row(coding, &codes, step, 0), decode_row(coding, &codes, step, 1)).xzyw;
  }
}
