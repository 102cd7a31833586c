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
#include "route.cl"
#ifdef HEAD
#include "attention_decode.cl"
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
#ifdef HEAD
  DecodeShared attention;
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
