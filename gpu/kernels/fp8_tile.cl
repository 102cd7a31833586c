// One tile of product_tiles.cl on the FP8 tensor cores. x is round_operand.cl's, and the weights are their blocks as
// they lie, two in a stage. Those cores add with few bits, so each stage's sums start anew, and are then scaled and
// added in f32. One warpgroup does that while the other multiplies.
#include "tile_epilogue.cl"
#include "tile_feeds.cl"

#define PART_SUMS (TILE_ROWS / 2)

// No swizzle: a word of a slab is a matrix of 8 rows by 16 columns. The next is 128 bytes on, and that below 512.
INLINE ulong describe_codes(uint address) { return (512UL >> 4) << 32 | (128 >> 4) << 16 | (address & 0x3ffff) >> 4; }

// 64 rows of x by 128 of weights, over 128 columns.
INLINE void start_part(float* part, uint operand, uint blocks) {
  wgmma_fence();
  UNROLL for (int step = 0; step < 4; step++) {
    ulong a = describe_tile(operand) + 2 * step;
    ulong b = describe_codes(blocks) + ((step / 2 * CODED_BLOCK_BYTES(CODING) + step % 2 * 256) >> 4);
    int adds = step > 0;
    asm volatile("//@{ .reg .pred p; setp.ne.b32 p, %2, 0; wgmma.mma_async.sync.aligned.m64n128k32.f32.e4m3.e4m3 {"
                 NAMES_128 "}, %0, %1, p, 1, 1; }" : "+l"(a), "+l"(b), "+r"(adds), SUMS_128(part));
  }
  wgmma_commit();
}

// A lane has two columns of each slab's upper rows, and the same of its lower ones.
INLINE void add_part(float* sums, const float* part, const uint2* scales) {
  UNROLL for (int i = 0; i < PART_SUMS; i++) {
    const float2 both = unpack2(F16, i % 2 == 0 ? scales[i / 8].x : scales[i / 8].y);
    sums[i] = fma(part[i], i % 8 < 4 ? both.x : both.y, sums[i]);
  }
  asm volatile("" : SUMS_128(sums));
}

INLINE void multiply_tile(const Problem* p, const Epilogue* e, int2 origin, int end_row, Ring* ring) {
  const uint own_rows = warp_index() / 4 * 64 * ROW_BYTES;
  Lane lane = lane_in(e, end_row, origin);
  lane.upper.factor = p->factors[lane.upper.index], lane.lower.factor = p->factors[lane.lower.index];
  float sums[WGMMA_SUMS], part[PART_SUMS];
  UNROLL for (int i = 0; i < WGMMA_SUMS; i++) sums[i] = 0;
  UNROLL for (int i = 0; i < PART_SUMS; i++) part[i] = 0;
  NO_UNROLL for (int stage = 0; stage < p->depth; stage++) {
    UNROLL for (int nth = 0; nth < WGMMA_WIDTH / TILE_ROWS; nth++) {
      // Waiting again keeps the assembler from overlapping two parts, for which it would run out of registers.
      await_full(ring);
      const uint blocks = stage_memory(ring) + OPERAND_BYTES + nth * TILE_ROWS * WEIGHT_ROW_BYTES;
      start_part(part, stage_memory(ring) + own_rows, blocks);
      uint2 scales[8];
      UNROLL for (int i = 0; i < 8; i++) {
        scales[i] = load_local_2(blocks + CODE_BYTES(CODING) + 32 * i + lane_index() % 4 * 8);
      }
      asm volatile("//@wgmma.wait_group.sync.aligned 0;" : SUMS_128(part) :: "memory");
      if (nth + 1 == WGMMA_WIDTH / TILE_ROWS) {
        sync_warp();
        if (lane_index() == 0) arrive_at(empty_barrier(ring));
      }
      add_part(sums + nth * PART_SUMS, part, scales);
    }
    advance(ring);
  }
  finish_tile(e, lane, sums);
}
