// A whole Linear for one row of x, in plain OpenCL C: the RMS norm before it, if it has one, the product and the
// epilogue. Memory sets the pace and each launch leaves it idle for a while, so there is only this one.
//
// A work-group has QUADS quads of outputs. A work-item reads the 8 weight rows of one quad, always at the same 8
// columns of a block, and takes every BLOCK_LANESth block. The last 16 work-items are left for the epilogue, and load
// what it needs meanwhile.
#if TIER != TIER_PORTABLE
#include "ptx.cl"
#endif
#define EXPERTS 0
#include "bind.cl"
#include "plain_epilogue.cl"

#define ROW_LANES (8 * QUADS)
#define BLOCK_LANES ((GROUP - 16) / ROW_LANES)
#define READERS (BLOCK_LANES * ROW_LANES)
#define SUMS 9  // the last is of the squares of x

INLINE float dot8(float8 a, float8 b, float sum) {
  return fma(a.s7, b.s7, fma(a.s6, b.s6, fma(a.s5, b.s5, fma(a.s4, b.s4,
         fma(a.s3, b.s3, fma(a.s2, b.s2, fma(a.s1, b.s1, fma(a.s0, b.s0, sum))))))));
}

// The norm's divisor commutes with the product, so it is left for the epilogue.
INLINE float8 load_x(const Prepare* norm, global const void* operand, int column, float* squares) {
  if (norm->norm == kNoNorm) return load8(OPERAND_TYPE, operand, tiled_index(0, column, column + 1));
  const int at = min(column, norm->width - 8);
  const float8 x = load8(F32, (global const void*)norm->at[kPrepareFrom], at) * (column == at ? 1.0f : 0.0f);
  *squares = dot8(x, x, *squares);
  return x * load8(F32, (global const void*)norm->at[kPrepareGain], at);
}

INLINE void multiply_quad(global const void* weights, global const void* operand, const Prepare* norm, int depth,
                          local float cells[SUMS][READERS]) {
  const int thread = get_local_id(0), within = thread % 8 * 8;
  const int position = packed_position(4 * (get_group_id(0) * QUADS + thread / 8 % QUADS));
  const ulong first = (ulong)(position / TILE_ROWS * depth) * TILE_ELEMENTS;
  const int first_row = stored_row(position % TILE_ROWS);
  float sums[SUMS];
  UNROLL for (int i = 0; i < SUMS; i++) sums[i] = 0;
  NO_UNROLL for (int block = thread / ROW_LANES; block < depth; block += BLOCK_LANES) {
    float8 w[8];
    UNROLL for (int i = 0; i < 8; i++) {
      const uint in_tile = block * TILE_ELEMENTS + tiled_index(first_row + i / 2 % 2, within, TILE_COLUMNS);
      w[i] = load8(WEIGHT_TYPE, weights, first + in_tile + (i % 2 * 8 + i / 4 * 16) * TILE_COLUMNS);
    }
    const float8 x = load_x(norm, operand, block * TILE_COLUMNS + within, sums + 8);
    UNROLL for (int i = 0; i < 8; i++) sums[i] = dot8(w[i], x, sums[i]);
  }
  UNROLL for (int i = 0; i < SUMS; i++) cells[i][thread] = sums[i];
}

KERNEL multiply_one_row(PRODUCT_PARAMETERS, EPILOGUE_PARAMETERS, PREPARE_PARAMETERS) {
  local float cells[SUMS][READERS];
  BIND_EPILOGUE();
  BIND_PREPARE();
  const int thread = get_local_id(0), own_quad = thread - (GROUP - QUADS);
  Columns columns;
  OpenRow row;
  if (thread < READERS) {
    multiply_quad(AT(const void, weights), AT(const void, operand), &prepare, product.shares.depth, cells);
  } else if (own_quad >= 0) {
    columns = open_columns(&epilogue, 4 * (get_group_id(0) * QUADS + own_quad));
    row = open_row(&epilogue, &columns, 0);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int i = thread; i < SUMS * ROW_LANES; i += GROUP) {
    local float* lanes = cells[i / ROW_LANES] + i % ROW_LANES;
    float sum = 0;
    UNROLL for (int lane = 0; lane < BLOCK_LANES; lane++) sum += lanes[lane * ROW_LANES];
    *lanes = sum;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (own_quad < 0) return;
  float sums[SUMS];
  UNROLL for (int i = 0; i < SUMS; i++) {
    const float8 parts = vload8(own_quad, cells[i]);
    sums[i] = ((parts.s0 + parts.s1) + (parts.s2 + parts.s3)) + ((parts.s4 + parts.s5) + (parts.s6 + parts.s7));
  }
  const Quad quad = {(float4)(sums[0], sums[1], sums[2], sums[3]), (float4)(sums[4], sums[5], sums[6], sums[7])};
  float factor = 1;
  if (prepare.norm != kNoNorm) factor = prepare.multiplier * rsqrt(sums[8] / prepare.width + prepare.epsilon);
  close_row(&epilogue, &columns, row, true, quad, factor, 0.0f, 0);
}
