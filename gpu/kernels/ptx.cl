// NVIDIA's instructions from sm_80 on, one function each. `type` is F16 or BF16.
//
// In a fragment, lane l holds row l / 4 and columns 2 * (l % 4) and the next, of each block of 8 by 8.

#define SHARED(pointer) ((uint)(ulong)(pointer))

INLINE int lane_index(void) { return get_local_id(0) & 31; }

// What follows from this is worked out where it is used, instead of before a loop that has no registers to keep it in.
INLINE int fresh_thread_index(void) {
  int thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  return thread & 1023;
}

// Hides how a pointer came about, so that constant offsets from it become part of the instructions that use them.
INLINE global const ushort* as_base(global const ushort* pointer) {
  asm("" : "+l"(pointer));
  return pointer;
}

INLINE uint shuffle_from(uint value, int lane) {
  asm volatile("shfl.sync.idx.b32 %0, %0, %1, 31, -1;" : "+r"(value) : "r"(lane));
  return value;
}

INLINE uint shuffle_xor_bits(uint value, int mask) {
  asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(value) : "r"(mask));
  return value;
}

INLINE float shuffle_xor(float value, int mask) { return as_float(shuffle_xor_bits(as_uint(value), mask)); }

// Through a shuffle, so that the assembler knows that a warp branches on it as one.
INLINE int warp_index(void) { return shuffle_from(get_local_id(0) >> 5, 0); }

INLINE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// d (16 by 8) += a (16 by 16) times b (16 by 8). a's blocks go down, then across; b's are held transposed.
#define MMA_AS(type)                                                                                             \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, " \
      "{%0, %1, %2, %3};"                                                                                        \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                                           \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))
INLINE void mma(int type, float* d, uint4 a, uint2 b) {
  if (type == BF16) {
    MMA_AS("bf16");
  } else {
    MMA_AS("f16");
  }
}

// Four blocks of 8 by 8 from local memory. Lane l gives the address of row l % 8 of block l / 8.
INLINE uint4 load_blocks(uint address) {
  uint x, y, z, w;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"(address) : "memory");
  return (uint4)(x, y, z, w);
}

INLINE uint4 load_blocks_transposed(uint address) {
  uint x, y, z, w;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"(address) : "memory");
  return (uint4)(x, y, z, w);
}

// Each hex digit of `picks` chooses one of the 8 bytes of the two words.
INLINE uint pick_bytes(uint first, uint second, uint picks) {
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(first) : "r"(second), "r"(picks));
  return first;
}

// The low halves of two words, or their high halves.
INLINE uint join_halves(uint first, uint second, bool high) {
  return pick_bytes(first, second, high ? 0x7632 : 0x5410);
}

// The first or second two numbers of E4M3 in a word. Their fields move to the wider type's, and a product mends the
// exponent's bias, also for subnormals.
INLINE uint widen_cached_pair(int type, uint codes, bool second) {
  const uint pair = pick_bytes(codes, 0, second ? 0x3424 : 0x1404);
  uint bits = (pair & 0x80008000u) | (pair & 0x7f007f00u) >> (type == BF16 ? 4 : 1);
  if (type == BF16) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(bits) : "r"(0x7b807b80u), "r"(0x80008000u));
  } else {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(bits) : "r"(0x5c005c00u), "r"(0x80008000u));
  }
  return bits;
}

INLINE uint4 widen_cached(int type, uint2 codes) {
  return (uint4)(widen_cached_pair(type, codes.x, false), widen_cached_pair(type, codes.x, true),
                 widen_cached_pair(type, codes.y, false), widen_cached_pair(type, codes.y, true));
}

// Starts copying 16 bytes to local memory; unless `valid`, it writes zeros and reads nothing.
INLINE void copy_async(uint to, global const void* from, bool valid) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"(from), "r"(valid ? 16 : 0) : "memory");
}
INLINE void commit_copies(void) { asm volatile("cp.async.commit_group;" ::: "memory"); }
INLINE void await_copies(void) { asm volatile("cp.async.wait_all;" ::: "memory"); }
#define AWAIT_COPIES_BUT(commits) asm volatile("cp.async.wait_group %0;" :: "n"(commits) : "memory")

INLINE uint load_local_1(uint from) {
  uint word;
  asm volatile("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(from) : "memory");
  return word;
}

INLINE uint2 load_local_2(uint from) {
  uint x, y;
  asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(x), "=r"(y) : "r"(from) : "memory");
  return (uint2)(x, y);
}

INLINE uint4 load_local_4(uint from) {
  uint x, y, z, w;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"(from) : "memory");
  return (uint4)(x, y, z, w);
}

INLINE void store_local(uint to, uint4 words) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};"
               :: "r"(to), "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w) : "memory");
}

// These read past the first-level cache, and so see what other work-groups of this launch have published.
INLINE uint load_word(global const void* from) {
  uint word;
  asm volatile("ld.global.cg.b32 %0, [%1];" : "=r"(word) : "l"(from) : "memory");
  return word;
}

INLINE uint2 load_2_words(global const void* from) {
  uint x, y;
  asm volatile("ld.global.cg.v2.b32 {%0, %1}, [%2];" : "=r"(x), "=r"(y) : "l"(from) : "memory");
  return (uint2)(x, y);
}

INLINE uint4 load_4_words(global const void* from) {
  uint x, y, z, w;
  asm volatile("ld.global.cg.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"(from) : "memory");
  return (uint4)(x, y, z, w);
}

INLINE void prefetch_line(global const void* from) { asm volatile("prefetch.global.L2 [%0];" :: "l"(from)); }

// Publishes the writes before it. True for the last of `count` callers, who sees them all; the counter is then 0 again.
INLINE bool arrive_last(global uint* counter, uint count) {
  uint before;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(before) : "l"(counter), "r"(count - 1) : "memory");
  return before == count - 1;
}

// A barrier, numbered from 1 to 15, for `threads` work-items in whole warps.
INLINE void sync_team(int id, int threads) { asm volatile("bar.sync %0, %1;" :: "r"(id), "r"(threads) : "memory"); }
