// Multiplies a block of codes in local memory by rows of x of TYPE, with mma.sync.
#include "coded_fragments.cl"

// `operand` has `tokens` rows of one tile of x, and `sums` a fragment for each 8 of them.
INLINE void multiply_coded(int coding, uint block, uint operand, int tokens, int thread, float* sums) {
  const int lane = thread % 32;
  uint4 weights[4];
  decode_block(coding, block, thread, weights);
  UNROLL for (int step = 0; step < 4; step += 2) {
    const uint own = operand + 2 * (uint)tiled_index(lane % 8, 16 * step + lane / 8 * 8, TILE_COLUMNS);
    UNROLL for (int token = 0; token < tokens; token += 8) {
      const uint4 x = load_blocks(own + token * 2 * TILE_COLUMNS);
      mma(TYPE, sums + token / 2, weights[step], x.xy);
      mma(TYPE, sums + token / 2, weights[step + 1], x.zw);
    }
  }
}
