// A product by mma.sync, for tiles of TOKENS rows of x, with both operands of TYPE. If the product is in place, its
// segments are whole tiles, and the epilogue runs here too.
//
// Devices need allow only 48 KiB of local memory, so only x passes through it. Each of four warps loads its own 32
// weight rows straight into registers, a block ahead. A sum's terms may come in any order, so of each 32 columns a lane
// takes 8 adjacent ones, from both operands.
#define WARP_TOKENS TOKENS
#include "mma_epilogue.cl"

#define ROW_BYTES (2 * TILE_COLUMNS)
#define STAGE_BYTES (TOKENS * ROW_BYTES)
#define STAGES (TOKENS < 128 ? 3 : 2)

typedef struct {
  uint4 stages[STAGES * STAGE_BYTES / 16];
  float factors[TOKENS];  // of a deferred norm
} ProductMemory;

// A lane's part of a block: for each 32 columns, of rows lane / 4 + 8 * i.
typedef struct {
  uint4 at[2][4];
} WeightBlock;

// A lane's place in a segment.
typedef struct {
  global const uchar *weights[2], *operand;
  int blocks;
  uint zero;  // which the assembler does not know
  uint first_stage, stage;
} Cursor;

INLINE uint4 stream_4_words(global const void* from) {
  uint x, y, z, w;
  asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"(from));
  return (uint4)(x, y, z, w);
}

INLINE void load_weights(const Cursor* c, int block, WeightBlock* to) {
  if (block >= c->blocks) return;
  UNROLL for (int i = 0; i < 8; i++) {
    to->at[i % 2][i / 2] = stream_4_words(c->weights[i % 2] + block * (2 * TILE_ELEMENTS) + i / 2 * 8 * ROW_BYTES);
  }
}

INLINE uint next_stage(const Cursor* c, uint stage) {
  return stage == c->first_stage + (STAGES - 1) * STAGE_BYTES ? c->first_stage : stage + STAGE_BYTES;
}

// Odd rows have their halves swapped, so that the 8 lanes which read together meet different banks.
INLINE int place_in_stage(int row, int run) { return row * ROW_BYTES + (run ^ row % 2 * 4) * 16; }

INLINE void fetch_operand(const Cursor* c, int block, uint stage) {
  const int row = get_local_id(0) / 8, own = place_in_stage(row, get_local_id(0) % 8 ^ row % 8);
  UNROLL for (int at = 0; at < STAGE_BYTES; at += 16 * GROUP) {
    if (block < c->blocks && (TOKENS >= GROUP / 8 || row < TOKENS)) {
      copy_async(stage + own + at, c->operand + block * (2 * TILE_ELEMENTS) + at, true);
    }
  }
  commit_copies();
}

INLINE void multiply_block(Cursor* c, int block, const WeightBlock* w, float sums[2][SLAB_SUMS]) {
  AWAIT_COPIES_BUT(STAGES - 2);
  barrier(CLK_LOCAL_MEM_FENCE);
  const uint stage = c->stage;
  c->stage = next_stage(c, stage);
  fetch_operand(c, block + STAGES - 1, STAGES == 2 ? c->stage : next_stage(c, c->stage));
  UNROLL for (int part = 0; part < 2; part++) {
    const uint own = stage + place_in_stage(lane_index() / 4, 4 * part + lane_index() % 4);
    // Operands must lie in adjacent registers. Mere copies the assembler would make again for each product.
    uint4 slabs[2][2];
    UNROLL for (int slab = 0; slab < 2; slab++) {
      const uint4 upper = w->at[part][2 * slab] ^ c->zero, lower = w->at[part][2 * slab + 1] ^ c->zero;
      slabs[slab][0] = (uint4)(upper.x, lower.x, upper.y, lower.y);
      slabs[slab][1] = (uint4)(upper.z, lower.z, upper.w, lower.w);
    }
    uint4 x = load_local_4(own);
    UNROLL for (int token = 0; token < TOKENS; token += 8) {
      const uint4 next = token + 8 < TOKENS ? load_local_4(own + (token + 8) * ROW_BYTES) : x;
      UNROLL for (int slab = 0; slab < 2; slab++) mma(TYPE, sums[slab] + token / 2, slabs[slab][0], x.xy);
      UNROLL for (int slab = 0; slab < 2; slab++) mma(TYPE, sums[slab] + token / 2, slabs[slab][1], x.zw);
      x = next;
    }
  }
}

KERNEL multiply(PRODUCT_PARAMETERS, EPILOGUE_PARAMETERS) {
  local ProductMemory memory __attribute__((aligned(128)));
  BIND_EPILOGUE();
  const Shares shares = product.shares;
  const int thread = get_local_id(0), first_row = thread / 32 * 32;
  for (Walk walk = begin_walk(shares, EXPERT_TILES); has_segment(shares, &walk);) {
    const Segment segment = take_segment(shares, EXPERT_TILES, &walk);
    const uint skipped = segment.begin * TILE_ELEMENTS;
    global const ushort* weights = AT(const ushort, weights) + weights_index(shares, segment) + skipped;
    const uint own = tiled_index(first_row + lane_index() / 4, lane_index() % 4 * 8, TILE_COLUMNS);
    global const ushort* operand = AT(const ushort, operand) + operand_index(shares, segment.first_row) + skipped;
    Cursor c = {{(global const uchar*)(weights + own), (global const uchar*)(weights + (own ^ 32))},
                (global const uchar*)operand + 16 * thread,
                segment.end - segment.begin,
                (uint)shares.expert_tiles >> 31,
                SHARED(memory.stages),
                SHARED(memory.stages)};
    WeightBlock even, odd;
    load_weights(&c, 0, &even);
    UNROLL for (int i = 0; i < STAGES - 1; i++) fetch_operand(&c, i, c.first_stage + i * STAGE_BYTES);
    if (product.in_place && thread < segment.rows) {
      memory.factors[thread] = deferred_factor(&epilogue, segment.first_row + thread);
    }
    float sums[2][SLAB_SUMS];
    UNROLL for (int i = 0; i < SLAB_SUMS; i++) sums[0][i] = sums[1][i] = 0;
    NO_UNROLL for (int block = 0; block < c.blocks; block += 2) {
      load_weights(&c, block + 1, &odd);
      multiply_block(&c, block, &even, sums);
      if (block + 1 == c.blocks) break;
      load_weights(&c, block + 2, &even);
      multiply_block(&c, block + 1, &odd, sums);
    }
    end_slabs(&product, &epilogue, segment, AT(float, partials), first_row, 0, sums, memory.factors);
    barrier(CLK_LOCAL_MEM_FENCE);
  }
}
