// A product in plain OpenCL C for TOKENS rows of x, at most 8. OPERAND_TYPE is a float type, and so is
// WEIGHT_TYPE, unless weights are codes of CODING.
#include "bind.cl"
#include "coded.cl"
#include "shares.cl"

// For a few rows, memory sets the pace. Eight work-items read one weight row, 8 elements each, so a work-group reads
// adjacent memory, and each work-item stays with the same 8 columns of every block.
#define ROWS_AT_ONCE (GROUP / 8)
#define PASSES (TILE_ROWS / ROWS_AT_ONCE)
#define BLOCKS_IN_FLIGHT (TOKENS == 1 ? 4 : 2)

INLINE float dot8(float8 a, float8 b, float sum) {
  return fma(a.s7, b.s7, fma(a.s6, b.s6, fma(a.s5, b.s5, fma(a.s4, b.s4,
         fma(a.s3, b.s3, fma(a.s2, b.s2, fma(a.s1, b.s1, fma(a.s0, b.s0, sum))))))));
}

// `origin` is the first tile and row of the operand.
INLINE void multiply_block(int coding, global const void* weights, int first_tile, global const void* operand,
                           int2 origin, int block, float sums[TOKENS][PASSES]) {
  const int column = get_local_id(0) % 8 * 8;
  float8 w[PASSES];
  UNROLL for (int pass = 0; pass < PASSES; pass++) {
    const int row = pass * ROWS_AT_ONCE + get_local_id(0) / 8;
    w[pass] = load_run(WEIGHT_TYPE, coding, weights, first_tile + block, row, column);
  }
  UNROLL for (int token = 0; token < TOKENS; token++) {
    const float8 x = load_run(OPERAND_TYPE, 0, operand, origin.x + block, origin.y | token, column);
    UNROLL for (int pass = 0; pass < PASSES; pass++) sums[token][pass] = dot8(w[pass], x, sums[token][pass]);
  }
}

KERNEL multiply(PRODUCT_PARAMETERS) {
  local float cells[TILE_ROWS][9];
  const Shares shares = product.shares;
  const int thread = get_local_id(0), coding = CODING_OF(product);
  for (Walk walk = begin_walk(shares, EXPERT_TILES); has_segment(shares, &walk);) {
    const Segment segment = take_segment(shares, EXPERT_TILES, &walk);
    const int first = segment.weight_tile * shares.depth;
    // The row is a multiple of TOKENS. A compiler that cannot see that keeps each token's swizzle in registers, and
    // only one work-group then fits a unit.
    const int2 origin = (int2)(segment.first_row / TILE_ROWS * shares.depth, segment.first_row & (TILE_ROWS - TOKENS));
    float sums[TOKENS][PASSES];
    UNROLL for (int i = 0; i < TOKENS * PASSES; i++) sums[i / PASSES][i % PASSES] = 0;

    int block = segment.begin;
    NO_UNROLL while (block + BLOCKS_IN_FLIGHT <= segment.end) {
      UNROLL for (int i = 0; i < BLOCKS_IN_FLIGHT; i++, block++) {
        multiply_block(coding, AT(const void, weights), first, AT(const void, operand), origin, block, sums);
      }
    }
    NO_UNROLL for (; block < segment.end; block++) {
      multiply_block(coding, AT(const void, weights), first, AT(const void, operand), origin, block, sums);
    }

    global float* out = AT(float, partials) + partials_index(shares, segment.part);
    UNROLL for (int token = 0; token < TOKENS; token++) {
      UNROLL for (int pass = 0; pass < PASSES; pass++) {
        cells[position_of(pass * ROWS_AT_ONCE + thread / 8)][thread % 8] = sums[token][pass];
      }
      barrier(CLK_LOCAL_MEM_FENCE);
      for (int position = thread; position < TILE_ROWS; position += GROUP) {
        float sum = 0;
        UNROLL for (int i = 0; i < 8; i++) sum += cells[position][i];
        out[token * TILE_ROWS + position] = sum;
      }
      barrier(CLK_LOCAL_MEM_FENCE);
    }
  }
}
