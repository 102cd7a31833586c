// Where a layer's keys and values lie: [page][KV head][keys, values][token / 8][channel / 8][8 tokens][8 channels].
//
// A block of 8 by 8 is what ldmatrix and wgmma read, so a plain copy of a page is a tensor-core operand at any head
// size, and a product's epilogue writes each block as one line of memory. gpu/layout/cache_layout.h has the host's side.

#define PAGE_TOKENS ((int)kTokensInPage)

// The place of an element within a run of whole 8-token groups, `width` being a multiple of 8.
INLINE int block_index(int token, int channel, int width) {
  return (token & ~7) * width + (channel & ~7) * 8 + (token & 7) * 8 + (channel & 7);
}

// An element's index from the start of its layer. `part` is 0 for keys and 1 for values. The 8 channels from a
// multiple of 8 are adjacent.
INLINE ulong cache_index(int slot, int part, int kv_head, int channel, int kv_heads, int head_size) {
  const int width = (head_size + 7) & ~7;
  const uint tile = ((uint)slot / PAGE_TOKENS * kv_heads + kv_head) * 2 + part;
  return (ulong)tile * (uint)(PAGE_TOKENS * width) + block_index((uint)slot % PAGE_TOKENS, channel, width);
}

// A cache of E4M3 has the code of cached_code_of in gpu/layout/cache_layout.h. In the tensor-core tiers, only a build with
// FP8_CACHE can write it.
#define CACHED_FP8 I32
#ifndef FP8_CACHE
#define FP8_CACHE 0
#endif
#define IS_FP8(type) ((TIER == TIER_PORTABLE || FP8_CACHE) && (type) == CACHED_FP8)

// As to_fp8 in graph/dtype.cpp.
INLINE uchar4 to_fp8(float4 values) {
  const float4 magnitude = fmin(fabs(values), 448.0f);
  const uint4 bits = as_uint4(magnitude);
  const uint4 normal = (bits - (120u << 23) + 0x7ffffu + (bits >> 20 & 1u)) >> 20;
  const uint4 small = as_uint4(magnitude + 0x1p14f) - as_uint(0x1p14f);
  return convert_uchar4(select(normal, small, magnitude < 0x1p-6f) | (as_uint4(values) >> 24 & 0x80u));
}

// The exponent 0 is read as if it were normal, and then corrected: devices may flush subnormals.
INLINE float8 load_fp8(global const void* from, ulong index) {
  const uint8 bits = convert_uint8(vload8(0, (global const uchar*)from + index));
  const float8 normal = as_float8(((bits & 0x7fu) << 20) + (120u << 23));
  return as_float8(as_uint8(fmin(normal, 2 * normal - 0x1p-6f)) | (bits & 0x80u) << 24);
}

INLINE void store_cached1(int type, global void* to, ulong index, float value) {
  if (IS_FP8(type)) {
    ((global uchar*)to)[index] = to_fp8((float4)(value)).x;
  } else {
    store1(type, to, index, value);
  }
}

INLINE void store_cached4(int type, global void* to, ulong index, float4 values) {
  if (IS_FP8(type)) {
    vstore4(to_fp8(values), 0, (global uchar*)to + index);
  } else {
    store4(type, to, index, values);
  }
}
