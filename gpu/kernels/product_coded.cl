// A product of coded weights by mma.sync, for tiles of TOKENS rows of x. A stage in local memory is one block and its
// rows of x, both copied as they lie.
#include "bind.cl"
#include "coded_mma.cl"
#include "fragments.cl"

#define BLOCK_BYTES CODED_BLOCK_BYTES(CODING)
#define OPERAND_BYTES (TOKENS * TILE_COLUMNS * 2)
#define STAGE_BYTES (BLOCK_BYTES + OPERAND_BYTES)
#define STAGES (47 * 1024 / STAGE_BYTES)  // of the 48 KiB allowed, the driver declares a little itself

INLINE void fetch_bytes(uint to, global const uchar* from, int bytes) {
  UNROLL for (int first = 0; first < bytes; first += 16 * GROUP) {
    const int at = first + 16 * get_local_id(0);
    if (at < bytes) copy_async(to + at, from + at, true);
  }
}

INLINE void fetch_block(uint to, global const uchar* weights, global const ushort* operand, int block, int end) {
  if (block < end) {
    fetch_bytes(to, weights + block * BLOCK_BYTES, BLOCK_BYTES);
    fetch_bytes(to + BLOCK_BYTES, (global const uchar*)(operand + block * TILE_ELEMENTS), OPERAND_BYTES);
  }
  commit_copies();
}

KERNEL multiply(PRODUCT_PARAMETERS) {
  local uint4 memory[STAGES * STAGE_BYTES / 16] __attribute__((aligned(128)));
  const Shares shares = product.shares;
  for (Walk walk = begin_walk(shares, EXPERT_TILES); has_segment(shares, &walk);) {
    const Segment segment = take_segment(shares, EXPERT_TILES, &walk);
    global const uchar* weights = AT(const uchar, weights) + (ulong)(segment.weight_tile * shares.depth) * BLOCK_BYTES;
    global const ushort* operand = AT(const ushort, operand) + operand_index(shares, segment.first_row);
    float sums[TOKENS / 2];
    UNROLL for (int i = 0; i < TOKENS / 2; i++) sums[i] = 0;

    UNROLL for (int i = 0; i < STAGES - 1; i++) {
      fetch_block(SHARED(memory) + i * STAGE_BYTES, weights, operand, segment.begin + i, segment.end);
    }
    uint current = SHARED(memory), spare = current + (STAGES - 1) * STAGE_BYTES;
    NO_UNROLL for (int block = segment.begin; block < segment.end; block++) {
      AWAIT_COPIES_BUT(STAGES - 2);
      barrier(CLK_LOCAL_MEM_FENCE);
      fetch_block(spare, weights, operand, block + STAGES - 1, segment.end);
      multiply_coded(CODING, current, current + BLOCK_BYTES, TOKENS, get_local_id(0), sums);
      spare = current;
      current = current == SHARED(memory) + (STAGES - 1) * STAGE_BYTES ? SHARED(memory) : current + STAGE_BYTES;
    }
    store_fragments(shares, segment, AT(float, partials), get_local_id(0) / 32 * 16, 0, sums, TOKENS / 8);
    barrier(CLK_LOCAL_MEM_FENCE);
  }
}
