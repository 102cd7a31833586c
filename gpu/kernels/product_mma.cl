// A product by mma.sync, for tiles of TOKENS rows of x, with both operands of TYPE. It keeps to the 48 KiB of local
// memory that every device allows, so a stage is only 32 columns deep.
#include "bind.cl"
#include "fragments.cl"

#define STEP 32
#define ROW_BYTES (2 * STEP)
#define STAGE_BYTES ((TILE_ROWS + TOKENS) * ROW_BYTES)
#define STAGES (48 * 1024 / STAGE_BYTES)
#define SLABS (TOKENS >= 64 ? 2 : 1)  // a warp's share of the weight rows, in sixteens
#define OWN_TOKENS (TOKENS / SLABS)

// Runs of 8 elements are permuted so that any 8 adjacent rows lie in different banks.
INLINE uint run_offset(int row, int run) { return row * ROW_BYTES + (run ^ (row >> 1 & 3)) * 16; }

INLINE void fetch_rows(uint to, global const ushort* from, int rows, int step) {
  from += step / 2 * TILE_ELEMENTS;
  UNROLL for (int first = 0; first < rows; first += GROUP / 4) {
    const int row = first + get_local_id(0) / 4, run = get_local_id(0) % 4;
    if (rows % (GROUP / 4) != 0 && row >= rows) continue;
    copy_async(to + run_offset(row, run), from + (uint)tiled_index(row, step % 2 * STEP + 8 * run, TILE_COLUMNS), true);
  }
}

INLINE void fetch_stage(uint to, global const ushort* weights, global const ushort* operand, int step, int end) {
  if (step < end) {
    fetch_rows(to, weights, TILE_ROWS, step);
    fetch_rows(to + TILE_ROWS * ROW_BYTES, operand, TOKENS, step);
  }
  commit_copies();
}

INLINE void multiply_stage(uint stage, int first_row, int first_token, float sums[SLABS][OWN_TOKENS / 2]) {
  const int lane = lane_index();
  uint4 weights[SLABS][2];
  UNROLL for (int i = 0; i < 2 * SLABS; i++) {
    weights[i / 2][i % 2] = load_blocks(stage + run_offset(first_row + i / 2 * 16 + lane % 16, i % 2 * 2 + lane / 16));
  }
  UNROLL for (int token = 0; token < OWN_TOKENS; token += 8) {
    const uint4 x = load_blocks(stage + run_offset(TILE_ROWS + first_token + token + lane % 8, lane / 8));
    UNROLL for (int slab = 0; slab < SLABS; slab++) mma(TYPE, sums[slab] + token / 2, weights[slab][0], x.xy);
    UNROLL for (int slab = 0; slab < SLABS; slab++) mma(TYPE, sums[slab] + token / 2, weights[slab][1], x.zw);
  }
}

KERNEL multiply(PRODUCT_PARAMETERS) {
  local uint4 memory[STAGES * STAGE_BYTES / 16] __attribute__((aligned(128)));
  const Shares shares = product.shares;
  const int warp = get_local_id(0) / 32, first_row = warp / SLABS * SLABS * 16, first_token = warp % SLABS * OWN_TOKENS;
  for (Walk walk = begin_walk(shares, EXPERT_TILES); has_segment(shares, &walk);) {
    const Segment segment = take_segment(shares, EXPERT_TILES, &walk);
    global const ushort* weights = AT(const ushort, weights) + weights_index(shares, segment);
    global const ushort* operand = AT(const ushort, operand) + operand_index(shares, segment.first_row);
    float sums[SLABS][OWN_TOKENS / 2];
    UNROLL for (int i = 0; i < TOKENS / 2; i++) sums[i / (OWN_TOKENS / 2)][i % (OWN_TOKENS / 2)] = 0;

    const int begin = 2 * segment.begin, end = 2 * segment.end;
    UNROLL for (int i = 0; i < STAGES - 1; i++) {
      fetch_stage(SHARED(memory) + i * STAGE_BYTES, weights, operand, begin + i, end);
    }
    uint current = SHARED(memory), spare = current + (STAGES - 1) * STAGE_BYTES;
    NO_UNROLL for (int step = begin; step < end; step++) {
      asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
      barrier(CLK_LOCAL_MEM_FENCE);
      fetch_stage(spare, weights, operand, step + STAGES - 1, end);
      multiply_stage(current, first_row, first_token, sums);
      spare = current;
      current = current == SHARED(memory) + (STAGES - 1) * STAGE_BYTES ? SHARED(memory) : current + STAGE_BYTES;
    }
    UNROLL for (int slab = 0; slab < SLABS; slab++) {
      store_fragments(shares, segment, AT(float, partials), first_row + 16 * slab, first_token, sums[slab],
                      OWN_TOKENS / 8);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
}
