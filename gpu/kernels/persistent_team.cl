// The team of eight warps in persistent.cl, and the local memory that its links use in turn.
#include "wgmma_product.cl"

// Otherwise the compiler works out all that every kind of link derives from it before the first, and runs out of
// registers.
#define get_local_id(axis) fresh_thread_index()
#define lane_index() (fresh_thread_index() & 31)

#define TEAM 256
#define PARTIALS_IN_FLIGHT 8
#define TEAM_SYNC() sync_team(1, TEAM)
#include "cache_layout.cl"
#include "coded.cl"
#include "route.cl"

// A stage of the ring has up to STAGE_BLOCKS blocks of weights. Coded blocks are too small to be worth a barrier each.
// With ALSO_PLAIN, a build for codes takes 16-bit weights too, such as a router's.
#define PLAIN_BYTES (TILE_ELEMENTS * 2)
#define BLOCK_BYTES (CODE_BITS == 0 ? PLAIN_BYTES : CODED_BLOCK_BYTES(CODE_BITS))
#define STAGE_BLOCKS (CODE_BITS == 0 || WGMMA_WIDTH > 32 ? 1 : 16 / CODE_BITS)
#define WEIGHT_BYTES (ALSO_PLAIN && STAGE_BLOCKS == 1 ? PLAIN_BYTES : STAGE_BLOCKS * BLOCK_BYTES)
#define ROW_BYTES (TILE_COLUMNS * 2)
#define OPERAND_BYTES (WGMMA_WIDTH * ROW_BYTES)

// A stage of the full size carries attention's settled pages too, at most one for each warp.
#define STREAMS_PAGES (MMA_ATTENTION && LARGEST_HEAD <= 128 && KEY_TYPE != CACHED_FP8 && !BATCH_INVARIANT)
#if STREAMS_PAGES
#define PAGE_BYTES (4 * PAGE_TOKENS * HEAD)
#define PAGES_THAT_FIT (WEIGHT_BYTES / PAGE_BYTES)
#define STAGE_PAGES (WEIGHT_BYTES < PLAIN_BYTES ? 0 : PAGES_THAT_FIT < 8 ? PAGES_THAT_FIT : 8)
#else
#define STAGE_PAGES 0
#endif

#include "activation.cl"
#include "rows.cl"
#include "team.cl"
#if MMA_ATTENTION || PORTABLE_ATTENTION
#include "attention.cl"
#endif
#if MMA_ATTENTION
#include "attention_ptx.cl"
#endif
#if MMA_ATTENTION && BATCH_INVARIANT
#include "attention_spans_narrow.cl"
#elif MMA_ATTENTION
#define SKIPS_SETTLED (STAGE_PAGES > 0)
#include "attention_decode.cl"
#elif PORTABLE_ATTENTION
#include "attention_team.cl"
#endif

#if DELTA
#include "delta_brief.cl"
#include "delta_mix.cl"
#endif

#define STAGED_TOKENS (WGMMA_WIDTH < 32 ? WGMMA_WIDTH : 32)

typedef union {
  struct {
    float4 staged[STAGED_TOKENS][TILE_ROWS / 4 + 1];
    float factors[kMostDeferredRows];
  } product;
  struct {
    float cells[TEAM];
    int targets[kMostChoices];
  } prepare;
#if EXPERTS
  RouteMemory route;
  int4 counts[kMostExperts / 4];
#endif
#if MMA_ATTENTION
  DecodeShared attention;
#elif PORTABLE_ATTENTION
  AttentionMemory attention;
#endif
#if DELTA
  BriefMemory delta;
#endif
} TeamMemory;

// The team's side of a barrier, which another warp carries across the device. Between the two calls, it can do work
// that does not depend on other work-groups.
#define TEAM_DONE 2
#define ALL_DONE 3
INLINE void leave_phase(void) { asm volatile("bar.arrive %0, %1;" :: "r"(TEAM_DONE), "r"(TEAM + 32) : "memory"); }
INLINE void await_other_groups(void) { sync_team(ALL_DONE, TEAM + 32); }

// The assembler overlaps wgmma only where it knows that a warp branches as one, which a shuffle tells it.
INLINE int uniform(int value) { return shuffle_from(value, 0); }
