// The two rings in the local memory of persistent.cl.
#include "persistent_team.cl"

// The stages' rows of x have a ring of their own. It can be shorter, since they come from the cache and cannot be
// fetched early, which leaves more room for weights. Narrow coded blocks pass too quickly for that.
#define MOST_CODED_OPERAND_STAGES (WGMMA_WIDTH < 128 ? EQUAL_STAGES : 3)
#define MOST_OPERAND_STAGES (CODING_0 != 0 ? MOST_CODED_OPERAND_STAGES : WGMMA_WIDTH <= 8 ? 8 : 5)
#define OPERAND_STAGE_BYTES (STAGE_BLOCKS * OPERAND_BYTES)
// A few bytes more for links can cost the ring a stage, so a build leaves out the end of an Epilogue if it can.
#define UNUSED_BYTES (FOUR_SECTIONS || GATE_LIMITS || FACTORS ? 0 : sizeof(Section) + 3 * 4)
#define LINK_WORDS ((int)(sizeof(Link) - UNUSED_BYTES) / 8)
typedef struct {
  ulong words[LINK_WORDS];
} LinkCopy;
// The rings have what the rest of Memory in persistent.cl leaves, less 24 bytes a stage for barriers. The driver
// declares a variable of its own first, so aligning them costs 1,024 bytes.
#define RING_BYTES (LOCAL_BYTES - 1024 - (int)(sizeof(TeamMemory) + 2 * sizeof(LinkCopy) + sizeof(Progress)))
#define EQUAL_STAGES (RING_BYTES / (WEIGHT_BYTES + 24 + OPERAND_STAGE_BYTES))
#define OPERAND_STAGES (MOST_OPERAND_STAGES < EQUAL_STAGES ? MOST_OPERAND_STAGES : EQUAL_STAGES)
#define STAGES ((RING_BYTES - OPERAND_STAGES * OPERAND_STAGE_BYTES) / (WEIGHT_BYTES + 24))

// How many links are behind each of a work-group's warps.
typedef struct {
  volatile int passed;    // by the teams of every work-group
  volatile int streamed;  // by this one's warp for weights
  volatile int fed;       // and by its warp for operands
  int unused;
} Progress;

// A place in both rings. The operands' lies just before the weights'.
typedef struct {
  Ring weights;
  int operand_stage;
} Rings;

INLINE uint operand_memory(const Rings* rings) {
  return rings->weights.memory + (rings->operand_stage - OPERAND_STAGES) * OPERAND_STAGE_BYTES;
}

INLINE void advance_both(Rings* rings) {
  advance(&rings->weights);
  if (++rings->operand_stage == OPERAND_STAGES) rings->operand_stage = 0;
}

// A stage's weights have a barrier of their own, so that the warp that asks for them can tell when they have come.
INLINE uint weights_barrier(const Ring* ring) { return ring->barriers + 16 * ring->stages + 8 * ring->stage; }
INLINE void await_weights(const Ring* ring) { await_barrier(weights_barrier(ring), ring->lap); }

INLINE void await_stage(const Ring* ring) {
  await_full(ring);
  await_weights(ring);
}
