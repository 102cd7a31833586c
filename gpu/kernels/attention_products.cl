// Attention's two products by wgmma, on operands that lie in local memory as blocks of 8 by 8 (cache_layout.cl).
// A block of keys takes at most 32 KiB, and a product's results at most 64 registers.
#if DEPTH <= 128
#define KEYS 128
#define VALUE_WIDTH DEPTH
#elif DEPTH == 256
#define KEYS 64
#define VALUE_WIDTH 128
#else
#define KEYS 32
#define VALUE_WIDTH 128
#endif
#include "attention_fragments.cl"
#include "hopper.cl"

#define BLOCK_BYTES 128
#define EIGHT_ROWS_BYTES (16 * DEPTH)

#define SUMS_4(d, i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SUMS_8(d, i) SUMS_4(d, i), SUMS_4(d, i + 4)
#define SUMS_FOR_32(d) SUMS_8(d, 0), SUMS_8(d, 8)
#define SUMS_FOR_64(d) SUMS_FOR_32(d), SUMS_8(d, 16), SUMS_8(d, 24)
#define SUMS_FOR_80(d) SUMS_FOR_64(d), SUMS_8(d, 32)
#define SUMS_FOR_96(d) SUMS_FOR_80(d), SUMS_8(d, 40)
#define SUMS_FOR_128(d) SUMS_FOR_96(d), SUMS_8(d, 48), SUMS_8(d, 56)
#define NAMES_FOR_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_FOR_64 NAMES_FOR_32 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_FOR_80 NAMES_FOR_64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define NAMES_FOR_96 NAMES_FOR_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define NAMES_FOR_128 NAMES_FOR_96 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
// What follows the scores: two descriptors, and whether to add.
#define FROM_MEMORY_32 "%16, %17, %18"
#define FROM_MEMORY_64 "%32, %33, %34"
#define FROM_MEMORY_128 "%64, %65, %66"
// The four registers and the descriptor that follow the sums.
#define FROM_REGISTERS_64 "{%32, %33, %34, %35}, %36"
#define FROM_REGISTERS_80 "{%40, %41, %42, %43}, %44"
#define FROM_REGISTERS_96 "{%48, %49, %50, %51}, %52"
#define FROM_REGISTERS_128 "{%64, %65, %66, %67}, %68"

#if PRECISION == BF16
#define PRODUCT_TYPES "k16.f32.bf16.bf16"
#else
#define PRODUCT_TYPES "k16.f32.f16.f16"
#endif
#define PRODUCT_OF_WIDTH(n) "//@wgmma.mma_async.sync.aligned.m64n" #n PRODUCT_TYPES " {" NAMES_FOR_##n "}, "
#define SCORE_PRODUCT(width, d, q, k, add)                               \
  asm volatile(PRODUCT_OF_WIDTH(width) FROM_MEMORY_##width ", 1, 1, 0, 0;" \
               : SUMS_FOR_##width(d) : "l"(q), "l"(k), "n"(add))
#define VALUE_PRODUCT(n, d, p, v)                                     \
  asm volatile(PRODUCT_OF_WIDTH(n) FROM_REGISTERS_##n ", 1, 1, 1, 1;" \
               : SUMS_FOR_##n(d) : "r"(p.x), "r"(p.y), "r"(p.z), "r"(p.w), "l"(v))
#define HOLD_SUMS(n, d) asm volatile("" : SUMS_FOR_##n(d) :: "memory")
// These expand a width's macro before it is pasted.
#define SCORES_BY(n, d, q, k, add) SCORE_PRODUCT(n, d, q, k, add)
#define VALUES_BY(n, d, p, v) VALUE_PRODUCT(n, d, p, v)
#define HOLD(n, d) HOLD_SUMS(n, d)

// Shows this work-item's writes to local memory to later products. Unlike fence_async(), it waits for no global ones.
INLINE void publish_local(void) { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// An operand without swizzle, by the bytes between blocks along the summed axis and across it.
INLINE ulong describe_blocks(uint address, uint along, uint across) {
  return (ulong)(across >> 4) << 32 | ((along >> 4) << 16 | (address & 0x3ffff) >> 4);
}

INLINE void start_scores(uint queries, uint keys, float scores[KEYS / 2]) {
  const ulong q = describe_blocks(queries, BLOCK_BYTES, EIGHT_ROWS_BYTES);
  const ulong k = describe_blocks(keys, BLOCK_BYTES, EIGHT_ROWS_BYTES);
  wgmma_fence();
  SCORES_BY(KEYS, scores, q, k, 0);
  UNROLL for (int step = 1; step < DEPTH / 16; ++step) {
    const int ahead = step * 2 * BLOCK_BYTES >> 4;
    SCORES_BY(KEYS, scores, q + ahead, k + ahead, 1);
  }
  wgmma_commit();
}

// After a wait, these keep the compiler from reading a product's results before it.
INLINE void hold_scores(float scores[KEYS / 2]) { HOLD(KEYS, scores); }
INLINE void hold_sums(float sums[OWN_DEPTH / 2]) {
  UNROLL for (int first = 0; first < OWN_DEPTH; first += VALUE_WIDTH) HOLD(VALUE_WIDTH, (sums + first / 2));
}

// `values` is the place of the team's first channel.
INLINE void start_values(const uint4 weights[KEYS / 16], uint values, float sums[OWN_DEPTH / 2]) {
  const ulong v = describe_blocks(values, EIGHT_ROWS_BYTES, BLOCK_BYTES);
  hold_sums(sums);
  wgmma_fence();
  UNROLL for (int step = 0; step < KEYS / 16; ++step) {
    UNROLL for (int first = 0; first < OWN_DEPTH; first += VALUE_WIDTH) {
      const int ahead = (step * 2 * EIGHT_ROWS_BYTES + first / 8 * BLOCK_BYTES) >> 4;
      VALUES_BY(VALUE_WIDTH, (sums + first / 2), weights[step], v + ahead);
    }
  }
  wgmma_commit();
}

#define AWAIT_PRODUCTS(pending) asm volatile("//@wgmma.wait_group.sync.aligned " #pending ";" ::: "memory")
