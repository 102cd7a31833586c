// A product in plain OpenCL C, in tiles of TOKENS rows of x. The other macros are product_few_rows.cl's.
#include "bind.cl"
#include "coded.cl"
#include "shares.cl"

// For many rows, arithmetic sets the pace. STEP columns of both operands pass through local memory, transposed, while
// the next wait in registers. A work-item sums 8 outputs, as two fours 64 apart, for each of OWN_TOKENS rows.
#define STEP 16
#define OWN_TOKENS (TOKENS * 16 / GROUP)
#define PITCH(rows) ((rows) + 4)
#define LOADS(rows) (((rows) * 2 + GROUP - 1) / GROUP)

// `first` is the index of an element at column 0.
INLINE void fetch(int type, int coding, global const void* from, ulong first, int rows, int column, float8* held) {
  UNROLL for (int i = 0; i < LOADS(rows); i++) {
    const int run = i * GROUP + get_local_id(0), at = column + run % 2 * 8;
    if (run >= 2 * rows) continue;
    const int row = first % TILE_ELEMENTS / TILE_COLUMNS + run / 2;
    held[i] = load_run(type, coding, from, first / TILE_ELEMENTS + at / TILE_COLUMNS, row, at % TILE_COLUMNS);
  }
}

INLINE void share_fetched(const float8* held, int rows, bool are_weights, local float* to) {
  UNROLL for (int i = 0; i < LOADS(rows); i++) {
    const int run = i * GROUP + get_local_id(0);
    if (run >= 2 * rows) continue;
    local float* at = to + run % 2 * 8 * PITCH(rows) + (are_weights ? position_of(run / 2) : run / 2);
    const float8 v = held[i];
    const float values[8] = {v.s0, v.s1, v.s2, v.s3, v.s4, v.s5, v.s6, v.s7};
    UNROLL for (int k = 0; k < 8; k++) at[k * PITCH(rows)] = values[k];
  }
}

KERNEL multiply(PRODUCT_PARAMETERS) {
  local float4 weight_cells[STEP * PITCH(TILE_ROWS) / 4];
  local float operand_cells[STEP * PITCH(TOKENS)] __attribute__((aligned(16)));
  const Shares shares = product.shares;
  const int across = get_local_id(0) % 16, first_token = get_local_id(0) / 16 * OWN_TOKENS;
  for (Walk walk = begin_walk(shares, EXPERT_TILES); has_segment(shares, &walk);) {
    const Segment segment = take_segment(shares, EXPERT_TILES, &walk);
    const ulong w_first = weights_index(shares, segment), x_first = operand_index(shares, segment.first_row);
    float8 sums[OWN_TOKENS], w_held[LOADS(TILE_ROWS)], x_held[LOADS(TOKENS)];
    UNROLL for (int i = 0; i < OWN_TOKENS; i++) sums[i] = 0.0f;

    const int begin = segment.begin * TILE_COLUMNS, end = segment.end * TILE_COLUMNS;
    fetch(WEIGHT_TYPE, CODING_OF(product), AT(const void, weights), w_first, TILE_ROWS, begin, w_held);
    fetch(OPERAND_TYPE, 0, AT(const void, operand), x_first, TOKENS, begin, x_held);
    NO_UNROLL for (int column = begin; column < end; column += STEP) {
      share_fetched(w_held, TILE_ROWS, true, (local float*)weight_cells);
      share_fetched(x_held, TOKENS, false, operand_cells);
      barrier(CLK_LOCAL_MEM_FENCE);
      const int next = min(column + STEP, end - STEP);
      fetch(WEIGHT_TYPE, CODING_OF(product), AT(const void, weights), w_first, TILE_ROWS, next, w_held);
      fetch(OPERAND_TYPE, 0, AT(const void, operand), x_first, TOKENS, next, x_held);
      UNROLL for (int k = 0; k < STEP; k++) {
        local const float4* fours = weight_cells + k * (PITCH(TILE_ROWS) / 4);
        const float8 w = (float8)(fours[across], fours[across + 16]);
        UNROLL for (int i = 0; i < OWN_TOKENS; i++) sums[i] += w * operand_cells[k * PITCH(TOKENS) + first_token + i];
      }
      barrier(CLK_LOCAL_MEM_FENCE);
    }

    global float4* out = (global float4*)(AT(float, partials) + partials_index(shares, segment.slot));
    UNROLL for (int i = 0; i < OWN_TOKENS; i++) {
      out[(first_token + i) * (TILE_ROWS / 4) + across] = sums[i].lo;
      out[(first_token + i) * (TILE_ROWS / 4) + across + 16] = sums[i].hi;
    }
  }
}
