// One block of a product by wgmma: 64 rows of one tiled operand times WGMMA_WIDTH rows of another, both of TYPE.
// Warp w of the four holds rows 16w on, as WGMMA_WIDTH / 8 fragments of 16 by 8.
#include "hopper.cl"

// The instruction names every register of its sums.
#define NAMES_8 "%3, %4, %5, %6"
#define NAMES_16 NAMES_8 ", %7, %8, %9, %10"
#define NAMES_32 NAMES_16 ", %11, %12, %13, %14, %15, %16, %17, %18"
#define NAMES_64 NAMES_32 ",%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34"
#define NAMES_96 NAMES_64 ",%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50"
#define NAMES_128 NAMES_96 ",%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65,%66"
#define NAMES_160 NAMES_128 ",%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82"
#define NAMES_192 NAMES_160 ",%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97,%98"
#define NAMES_224 NAMES_192 ",%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113,%114"
#define NAMES_256 NAMES_224 ",%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127,%128,%129,%130"
#define FOUR(d, i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SIXTEEN(d, i) FOUR(d, i), FOUR(d, i + 4), FOUR(d, i + 8), FOUR(d, i + 12)
#define SUMS_8(d) FOUR(d, 0)
#define SUMS_16(d) FOUR(d, 0), FOUR(d, 4)
#define SUMS_32(d) SIXTEEN(d, 0)
#define SUMS_64(d) SUMS_32(d), SIXTEEN(d, 16)
#define SUMS_96(d) SUMS_64(d), SIXTEEN(d, 32)
#define SUMS_128(d) SUMS_96(d), SIXTEEN(d, 48)
#define SUMS_160(d) SUMS_128(d), SIXTEEN(d, 64)
#define SUMS_192(d) SUMS_160(d), SIXTEEN(d, 80)
#define SUMS_224(d) SUMS_192(d), SIXTEEN(d, 96)
#define SUMS_256(d) SUMS_224(d), SIXTEEN(d, 112)

#define JOIN(a, b) a##b
#define WITH_WIDTH(prefix, width) JOIN(prefix, width)
#define QUOTE(text) #text
#define QUOTED(macro) QUOTE(macro)
#define WGMMA_SUMS (WGMMA_WIDTH / 2)

#if TYPE == BF16
#define TYPE_NAMES "bf16.bf16"
#else
#define TYPE_NAMES "f16.f16"
#endif

// Rows of 128 bytes in the 128-byte swizzle, from an address that is a multiple of 1,024.
INLINE ulong describe_tile(uint address) { return 1UL << 62 | 64UL << 32 | 1UL << 16 | (address & 0x3ffff) >> 4; }

#define MULTIPLY_AT_WIDTH(width)                                                                       \
  asm volatile("//@{ .reg .pred p; setp.ne.b32 p, %2, 0; wgmma.mma_async.sync.aligned.m64n" QUOTED(width) \
               "k16.f32." TYPE_NAMES " {" WITH_WIDTH(NAMES_, width) "}, %0, %1, p, 1, 1, 0, 0; }"       \
               : "+l"(a), "+l"(b), "+r"(adds), WITH_WIDTH(SUMS_, width)(sums))

// Starts adding the product over 64 columns to `sums`; if `is_narrow`, only for the first NARROW_WIDTH rows of b.
#define NARROW_WIDTH 32
INLINE void start_block(float* sums, uint a_address, uint b_address, bool is_narrow) {
  wgmma_fence();
  UNROLL for (int step = 0; step < 4; step++) {
    ulong a = describe_tile(a_address) + 2 * step, b = describe_tile(b_address) + 2 * step;
    int adds = 1;
#if WGMMA_WIDTH > NARROW_WIDTH
    if (is_narrow) {
      MULTIPLY_AT_WIDTH(NARROW_WIDTH);
      continue;
    }
#endif
    MULTIPLY_AT_WIDTH(WGMMA_WIDTH);
  }
  wgmma_commit();
}

// Waits for every block started.
INLINE void await_blocks(float* sums) {
  asm volatile("//@wgmma.wait_group.sync.aligned 0;" : WITH_WIDTH(SUMS_, WGMMA_WIDTH)(sums) :: "memory");
}

INLINE void await_all_but_last_block(void) { asm volatile("//@wgmma.wait_group.sync.aligned 1;" ::: "memory"); }

// The same instruction with its left operand in registers, which it names after the sums.
#define FRAGMENT_32 "%19, %20, %21, %22"
#define FRAGMENT_64 "%35, %36, %37, %38"
#define FRAGMENT_96 "%51, %52, %53, %54"
#define FRAGMENT_128 "%67, %68, %69, %70"
#define START_FRAGMENTS(width, count, first, second)                                                               \
  wgmma_fence();                                                                                                   \
  UNROLL for (int step = 0; step < count; step++) {                                                                \
    ulong unused = 0, b = describe_tile(step < 4 ? first : second) + 2 * (step % 4);                               \
    int adds = 1;                                                                                                  \
    asm volatile("//@{ .reg .pred p; setp.ne.b32 p, %2, 0; wgmma.mma_async.sync.aligned.m64n" #width "k16.f32."    \
                 TYPE_NAMES " {" NAMES_##width "}, {" FRAGMENT_##width "}, %1, p, 1, 1, 0; }"                      \
                 : "+l"(unused), "+l"(b), "+r"(adds), SUMS_##width(sums)                                           \
                 : "r"(a[step].x), "r"(a[step].y), "r"(a[step].z), "r"(a[step].w));                                \
  }                                                                                                                \
  wgmma_commit()
#define MULTIPLY_FRAGMENTS(width)           \
  START_FRAGMENTS(width, 8, first, second); \
  asm volatile("//@wgmma.wait_group.sync.aligned 0;" : SUMS_##width(sums) :: "memory")

// Makes the compiler compute them all before the fence.
INLINE void settle_fragments(uint4* a, int count) {
  UNROLL for (int i = 0; i < count; i++) {
    uint x = a[i].x, y = a[i].y, z = a[i].z, w = a[i].w;
    asm volatile("" : "+r"(x), "+r"(y), "+r"(z), "+r"(w));
    a[i] = (uint4)(x, y, z, w);
  }
}

#if WGMMA_WIDTH == 128
// As start_block(), from four fragments.
INLINE void start_fragments(float* sums, uint4* a, uint b_address) {
  settle_fragments(a, 4);
  START_FRAGMENTS(128, 4, b_address, b_address);
}
#endif

#if WGMMA_WIDTH >= NARROW_WIDTH && WGMMA_WIDTH <= 128
// Adds the products of eight fragments with the blocks at `first` and `second`, for at least `rows` rows of those.
INLINE void multiply_two_blocks(float* sums, uint4* a, uint first, uint second, int rows) {
  settle_fragments(a, 8);
  if (WGMMA_WIDTH == 32 || rows <= 32) {
    MULTIPLY_FRAGMENTS(32);
#if WGMMA_WIDTH > 32
  } else if (WGMMA_WIDTH == 64 || rows <= 64) {
    MULTIPLY_FRAGMENTS(64);
#endif
#if WGMMA_WIDTH > 64
  } else if (rows <= 96) {
    MULTIPLY_FRAGMENTS(96);
  } else {
    MULTIPLY_FRAGMENTS(128);
#endif
  }
}
#endif
