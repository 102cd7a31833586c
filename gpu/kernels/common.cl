// Types, addressing and small helpers for every kernel. The host defines GROUP and TIER, the tiers' names (TIER_MMA)
// and the types' (BF16).
#include "arguments.h"

// BatchPolicy in runtime/batch_policy.h.
#ifdef BATCH_INVARIANT
#pragma OPENCL FP_CONTRACT OFF
#else
#define BATCH_INVARIANT 0
#endif

#define INLINE static inline __attribute__((always_inline))
#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

// A host Region as kernel parameters, and the pointer to it.
#define REGION(name) global uchar *name##_buffer, ulong name##_offset
#define AT(type, name) ((global type*)(name##_buffer + name##_offset))

// Intel's compiler for CPUs, when it vectorises `int i = get_local_id(0) / 16`, drops the division. It keeps an int's.
#if TIER == TIER_PORTABLE
#define get_local_id(dimension) ((int)get_local_id(dimension))
#endif

INLINE int ceil_div(int value, int step) { return (value + step - 1) / step; }
INLINE int size_of(int type) { return type == F32 || type == I32 ? 4 : type == U8 ? 1 : 2; }

// Products read both operands as tiles of 128 rows by 64 columns, a row of tiles after another. Within a tile's row,
// runs of 8 elements are permuted as tensor cores expect them in local memory, so a tile is copied there as it lies.
#define TILE_ROWS ((int)kTileHeight)
#define TILE_COLUMNS ((int)kTileWidth)
#define TILE_ELEMENTS (TILE_ROWS * TILE_COLUMNS)

INLINE ulong tiled_index(int row, int column, int width) {
  const uint tile = (row >> 7) * ((width + 63) >> 6) + (column >> 6);
  return (ulong)tile * TILE_ELEMENTS + (uint)((row & 127) << 6 | ((column & 63) ^ (row & 7) << 3));
}

// In either layout, 8 elements from a column that is a multiple of 8 are adjacent.
INLINE ulong matrix_index(bool tiled, int row, int column, int width) {
  return tiled ? tiled_index(row, column, width) : (ulong)row * width + column;
}

// Two 16-bit floats in a word, the first in its low half. Narrowing rounds to nearest, ties to even.
#if TIER == TIER_PORTABLE
INLINE uint to_bf16(float value) {
  const uint bits = as_uint(value);
  return isnan(value) ? 0x7fffu : (bits + 0x7fffu + (bits >> 16 & 1)) >> 16;
}

INLINE uint pack2(int type, float low, float high) {
  if (type == BF16) return to_bf16(low) | to_bf16(high) << 16;
  uint word;
  vstore_half2_rte((float2)(low, high), 0, (private half*)&word);
  return word;
}

INLINE float2 unpack_halves(uint word) { return vload_half2(0, (private const half*)&word); }
#else
INLINE uint pack2(int type, float low, float high) {
  uint word;
  if (type == BF16) {
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
  }
  return word;
}

INLINE float2 unpack_halves(uint word) {
  float low, high;
  asm("{ .reg .b16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h; }"
      : "=f"(low), "=f"(high) : "r"(word));
  return (float2)(low, high);
}
#endif

INLINE float2 unpack2(int type, uint word) {
  return type == BF16 ? (float2)(as_float(word << 16), as_float(word & 0xffff0000u)) : unpack_halves(word);
}
INLINE float4 unpack4(int type, uint2 words) { return (float4)(unpack2(type, words.x), unpack2(type, words.y)); }
INLINE float8 unpack8(int type, uint4 words) { return (float8)(unpack4(type, words.lo), unpack4(type, words.hi)); }
INLINE uint2 pack4(int type, float4 v) { return (uint2)(pack2(type, v.x, v.y), pack2(type, v.z, v.w)); }

// A value as it reads back after being stored in a float type.
INLINE float round_to(int type, float v) { return type == F32 ? v : unpack2(type, pack2(type, v, 0.0f)).x; }
INLINE float4 round4_to(int type, float4 v) { return type == F32 ? v : unpack4(type, pack4(type, v)); }

// Element `index` of an array of a float type. For the vector forms, it is a multiple of their length.
INLINE float load1(int type, global const void* from, ulong index) {
  return type == F32 ? ((global const float*)from)[index] : unpack2(type, ((global const ushort*)from)[index]).x;
}

INLINE float4 load4(int type, global const void* from, ulong index) {
  if (type == F32) return *(global const float4*)((global const float*)from + index);
  return unpack4(type, *(global const uint2*)((global const ushort*)from + index));
}

INLINE float8 load8(int type, global const void* from, ulong index) {
  if (type == F32) return (float8)(load4(F32, from, index), load4(F32, from, index + 4));
  return unpack8(type, *(global const uint4*)((global const ushort*)from + index));
}

INLINE void store1(int type, global void* to, ulong index, float value) {
  if (type == F32) {
    ((global float*)to)[index] = value;
  } else {
    ((global ushort*)to)[index] = (ushort)pack2(type, value, 0.0f);
  }
}

INLINE void store4(int type, global void* to, ulong index, float4 values) {
  if (type == F32) {
    *(global float4*)((global float*)to + index) = values;
  } else {
    *(global uint2*)((global ushort*)to + index) = pack4(type, values);
  }
}
