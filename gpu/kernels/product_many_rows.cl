// A product in plain OpenCL C, in tiles of TOKENS rows of x. The other macros are product_few_rows.cl's.
#include "bind.cl"
#include "coded.cl"
#include "shares.cl"

// For many rows, arithmetic sets the pace. STEP columns of both operands pass through local memory, transposed, while
// the next wait in registers. A work-item sums 8 outputs, as two fours 64 apart, for each of OWN_TOKENS rows.
#define STEP 16
#define OWN_TOKENS (TOKENS * 16 / GROUP)
#define LOADS(rows) (((rows) * 2 + GROUP - 1) / GROUP)
// The second 8 columns lie half the banks further.
#define CELL(rows, column) ((column) * (rows) + (column) / 8 * 16)

// Elements of 16 bits are widened only when they are used, since that must wait for them.
typedef struct {
  uint4 words;
  float8 values;
} Fetched;

INLINE bool stays_narrow(int type, int coding) { return coding == 0 && type != F32; }

// `origin` is the tile and the row at column 0.
INLINE void fetch(int type, int coding, global const void* from, int2 origin, int rows, uint column, Fetched* held) {
  UNROLL for (int i = 0; i < LOADS(rows); i++) {
    const int run = i * GROUP + get_local_id(0), row = origin.y + run / 2, at = column % TILE_COLUMNS + run % 2 * 8;
    const uint tile = origin.x + column / TILE_COLUMNS;
    if (2 * rows % GROUP != 0 && run >= 2 * rows) continue;
    if (stays_narrow(type, coding)) {
      held[i].words = ((global const uint4*)from + (ulong)tile * (TILE_ELEMENTS / 8))[8 * row + (at / 8 ^ row & 7)];
    } else {
      held[i].values = load_run(type, coding, from, tile, row, at);
    }
  }
}

INLINE void share_fetched(int type, int coding, const Fetched* held, int rows, bool are_weights, local float* to) {
  UNROLL for (int i = 0; i < LOADS(rows); i++) {
    const int run = i * GROUP + get_local_id(0);
    if (2 * rows % GROUP != 0 && run >= 2 * rows) continue;
    local float* at = to + run % 2 * CELL(rows, 8) + (are_weights ? position_of(run / 2) : run / 2);
    const float8 v = stays_narrow(type, coding) ? unpack8(type, held[i].words) : held[i].values;
    const float values[8] = {v.s0, v.s1, v.s2, v.s3, v.s4, v.s5, v.s6, v.s7};
    UNROLL for (int k = 0; k < 8; k++) at[k * rows] = values[k];
  }
}

KERNEL multiply(PRODUCT_PARAMETERS) {
  local float4 weight_cells[CELL(TILE_ROWS, STEP) / 4];
  local float operand_cells[CELL(TOKENS, STEP)] __attribute__((aligned(16)));
  const Shares shares = product.shares;
  // Neighbours read the same weights, and next neighbours the same rows, which halves local memory's work.
  const int thread = get_local_id(0), across = thread / 2 % 16, coding = CODING_OF(product);
  const int first_token = (thread / 32 * 2 + thread % 2) * OWN_TOKENS;
  for (Walk walk = begin_walk(shares, EXPERT_TILES); has_segment(shares, &walk);) {
    const Segment segment = take_segment(shares, EXPERT_TILES, &walk);
    const int2 w_origin = (int2)(segment.weight_tile * shares.depth, 0);
    const int2 x_origin = (int2)(segment.first_row / TILE_ROWS * shares.depth, segment.first_row % TILE_ROWS);
    float8 sums[OWN_TOKENS];
    Fetched w_held[LOADS(TILE_ROWS)], x_held[LOADS(TOKENS)];
    UNROLL for (int i = 0; i < OWN_TOKENS; i++) sums[i] = 0.0f;

    const uint begin = segment.begin * TILE_COLUMNS, end = segment.end * TILE_COLUMNS;
    fetch(WEIGHT_TYPE, coding, AT(const void, weights), w_origin, TILE_ROWS, begin, w_held);
    fetch(OPERAND_TYPE, 0, AT(const void, operand), x_origin, TOKENS, begin, x_held);
    NO_UNROLL for (uint column = begin; column < end; column += STEP) {
      share_fetched(WEIGHT_TYPE, coding, w_held, TILE_ROWS, true, (local float*)weight_cells);
      share_fetched(OPERAND_TYPE, 0, x_held, TOKENS, false, operand_cells);
      const uint next = min(column + STEP, end - STEP);
      fetch(WEIGHT_TYPE, coding, AT(const void, weights), w_origin, TILE_ROWS, next, w_held);
      fetch(OPERAND_TYPE, 0, AT(const void, operand), x_origin, TOKENS, next, x_held);
      barrier(CLK_LOCAL_MEM_FENCE);
      UNROLL for (int k = 0; k < STEP; k++) {
        local const float4* fours = weight_cells + CELL(TILE_ROWS, k) / 4;
        local const float* x = operand_cells + CELL(TOKENS, k) + first_token;
        const float8 w = (float8)(fours[across], fours[across + 16]);
        UNROLL for (int i = 0; i < OWN_TOKENS; i++) sums[i] = fma(w, (float8)x[i], sums[i]);
      }
      barrier(CLK_LOCAL_MEM_FENCE);
    }

    global float4* out = (global float4*)(AT(float, partials) + partials_index(shares, segment.part));
    UNROLL for (int i = 0; i < OWN_TOKENS; i++) {
      out[(first_token + i) * (TILE_ROWS / 4) + across] = sums[i].lo;
      out[(first_token + i) * (TILE_ROWS / 4) + across + 16] = sums[i].hi;
    }
  }
}
