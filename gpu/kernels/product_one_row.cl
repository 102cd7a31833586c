// A whole Linear for one row of x, in plain OpenCL C: the RMS norm before it, if it has one, the product and the
// epilogue. Memory sets the pace and each launch leaves it idle for a while, so there is only this one.
//
// A work-group has QUADS quads of outputs. A work-item reads the 8 weight rows of one quad, always at the same 8
// columns of a block, and takes every BLOCK_LANESth block.
#if TIER != TIER_PORTABLE
#include "ptx.cl"
#endif
#include "bind.cl"
#include "plain_epilogue.cl"

#define ROW_LANES (8 * QUADS)
#define BLOCK_LANES (GROUP / ROW_LANES)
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

KERNEL multiply_one_row(PRODUCT_PARAMETERS, EPILOGUE_PARAMETERS, PREPARE_PARAMETERS) {
  local float cells[SUMS][GROUP];
  BIND_EPILOGUE();
  BIND_PREPARE();
  const int thread = get_local_id(0), depth = product.shares.depth, first_quad = get_group_id(0) * QUADS;
  // The last work-items have the fewest blocks, and so the time for what the epilogue loads.
  const int own_quad = thread - (GROUP - QUADS);
  Columns columns;
  OpenRow row;
  if (own_quad >= 0) {
    columns = open_columns(&epilogue, 4 * (first_quad + own_quad));
    row = open_row(&epilogue, &columns, 0);
  }

  const int position = packed_position(4 * (first_quad + thread / 8 % QUADS)), within = thread % 8 * 8;
  const ulong first = (ulong)(position / TILE_ROWS * depth) * TILE_ELEMENTS;
  float sums[SUMS];
  UNROLL for (int i = 0; i < SUMS; i++) sums[i] = 0;
  NO_UNROLL for (int block = thread / ROW_LANES; block < depth; block += BLOCK_LANES) {
    float8 w[8];
    UNROLL for (int i = 0; i < 8; i++) {
      const uint in_tile = tiled_index(stored_row(position % TILE_ROWS + i % 4 + i / 4 * 16), within, TILE_COLUMNS);
      w[i] = load8(WEIGHT_TYPE, AT(const void, weights), first + (block * TILE_ELEMENTS + in_tile));
    }
    const float8 x = load_x(&prepare, AT(const void, operand), block * TILE_COLUMNS + within, sums + 8);
    UNROLL for (int i = 0; i < 8; i++) sums[i] = dot8(w[i], x, sums[i]);
  }

  UNROLL for (int i = 0; i < SUMS; i++) cells[i][thread] = sums[i];
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int i = thread; i < SUMS * ROW_LANES; i += GROUP) {
    local float* lanes = cells[i / ROW_LANES] + i % ROW_LANES;
    float sum = 0;
    UNROLL for (int lane = 0; lane < BLOCK_LANES; lane++) sum += lanes[lane * ROW_LANES];
    *lanes = sum;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (own_quad < 0) return;
  UNROLL for (int i = 0; i < SUMS; i++) {
    const float8 parts = vload8(own_quad, cells[i]);
    sums[i] = ((parts.s0 + parts.s1) + (parts.s2 + parts.s3)) + ((parts.s4 + parts.s5) + (parts.s6 + parts.s7));
  }
  const Quad quad = {(float4)(sums[0], sums[1], sums[2], sums[3]), (float4)(sums[4], sums[5], sums[6], sums[7])};
  float factor = 1;
  if (prepare.norm != kNoNorm) factor = prepare.multiplier * rsqrt(sums[8] / prepare.width + prepare.epsilon);
  close_row(&epilogue, &columns, row, true, quad, factor, 0.0f, 0);
}
