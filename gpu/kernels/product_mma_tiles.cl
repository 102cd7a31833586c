// As product_mma.cl, for tiles of 128 rows of x, where arithmetic sets the pace. Each of four warps has 64
// weight rows and 64 rows of x, which takes the least from local memory for each product.
//
// Both operands pass through it in slices of 32 columns, and 48 KiB hold only five. So x has two, and a warp takes its
// whole part of one at once, which frees the place almost as early as a third would.
#define WARP_TOKENS 64
#include "mma_epilogue.cl"

#define SLICE_ROW_BYTES 64
#define SLICE_BYTES (TILE_ROWS * SLICE_ROW_BYTES)
#define WEIGHT_SLICES 3

typedef struct {
  uint4 weights[WEIGHT_SLICES * SLICE_BYTES / 16];
  uint4 operand[2 * SLICE_BYTES / 16];
  float factors[TILE_ROWS];  // of a deferred norm
} ProductMemory;

// A warp's 64 rows of one operand, over 16 columns.
typedef struct {
  uint4 at[4];
} Fragments;

typedef struct {
  global const uchar *weights, *operand;
  int slices;
  uint memory;
} Source;

// Runs are permuted, so that the 8 rows of a block lie in different banks.
INLINE uint place_in_slice(int row, int run) { return row * SLICE_ROW_BYTES + (run ^ row / 2 % 4) * 16; }

INLINE uint operand_place(int slice) { return (WEIGHT_SLICES + slice % 2) * SLICE_BYTES; }

INLINE void fetch_slice(const Source* s, global const uchar* from, uint slice, uint place) {
  if (slice >= s->slices) return;
  const int row = get_local_id(0) / 4, run = get_local_id(0) % 4;
  from += slice / 2 * (2 * TILE_ELEMENTS) + 2 * (uint)tiled_index(row, slice % 2 * 32 + 8 * run, TILE_COLUMNS);
  UNROLL for (int i = 0; i < TILE_ROWS; i += GROUP / 4) {
    copy_async(s->memory + place + place_in_slice(row, run) + i * SLICE_ROW_BYTES, from + 2 * i * TILE_COLUMNS, true);
  }
}

// `own` is the lane's address for the first 16 rows and columns.
INLINE Fragments load_fragments(uint own, uint place, int step) {
  Fragments f;
  UNROLL for (int i = 0; i < 4; i++) f.at[i] = load_blocks((own ^ 32 * step) + place + 16 * i * SLICE_ROW_BYTES);
  return f;
}

// For the `nth` 16 rows of x. Going there and back keeps an operand in the register file's reuse cache.
INLINE void multiply_rows(const Fragments* w, const Fragments* x, int nth, float sums[4][SLAB_SUMS]) {
  UNROLL for (int slab = 0; slab < 4; slab++) mma(TYPE, sums[slab] + 8 * nth, w->at[slab], x->at[nth].xy);
  UNROLL for (int slab = 3; slab >= 0; slab--) mma(TYPE, sums[slab] + 8 * nth + 4, w->at[slab], x->at[nth].zw);
}

// Fragments are loaded a step before they are used, and slices two slices before that.
INLINE void multiply_segment(const Source* s, float sums[4][SLAB_SUMS]) {
  const int warp = get_local_id(0) / 32, lane = lane_index();
  const uint own_w = s->memory + place_in_slice(warp % 2 * 64 + lane % 16, lane / 16);
  const uint own_x = s->memory + place_in_slice(warp / 2 * 64 + lane / 16 * 8 + lane % 8, lane / 8 % 2);
  UNROLL for (int slice = 0; slice < 2; slice++) {
    fetch_slice(s, s->weights, slice, slice * SLICE_BYTES);
    fetch_slice(s, s->operand, slice, operand_place(slice));
    commit_copies();
  }
  fetch_slice(s, s->weights, 2, 2 * SLICE_BYTES);
  AWAIT_COPIES_BUT(1);
  barrier(CLK_LOCAL_MEM_FENCE);
  Fragments w = load_fragments(own_w, 0, 0), x = load_fragments(own_x, operand_place(0), 0), later_x[2];
  later_x[0] = load_fragments(own_x, operand_place(0), 1);
  barrier(CLK_LOCAL_MEM_FENCE);
  fetch_slice(s, s->operand, 2, operand_place(2));
  commit_copies();

  uint place = 0;
  NO_UNROLL for (int block = 0; 2 * block < s->slices; block++) {
    UNROLL for (int odd = 0; odd < 2; odd++) {
      const Fragments later_w = load_fragments(own_w, place, 1);
      UNROLL for (int nth = 0; nth < 4; nth++) multiply_rows(&w, &x, nth, sums);
      AWAIT_COPIES_BUT(1);
      barrier(CLK_LOCAL_MEM_FENCE);
      const uint freed = place;
      place = place == (WEIGHT_SLICES - 1) * SLICE_BYTES ? 0 : place + SLICE_BYTES;
      x = load_fragments(own_x, operand_place(odd + 1), 0);
      later_x[1 - odd] = load_fragments(own_x, operand_place(odd + 1), 1);
      w = load_fragments(own_w, place, 0);
      multiply_rows(&later_w, &later_x[odd], 0, sums);
      fetch_slice(s, s->weights, 2 * block + odd + 3, freed);
      multiply_rows(&later_w, &later_x[odd], 1, sums);
      barrier(CLK_LOCAL_MEM_FENCE);
      fetch_slice(s, s->operand, 2 * block + odd + 3, operand_place(odd + 1));
      commit_copies();
      UNROLL for (int nth = 2; nth < 4; nth++) multiply_rows(&later_w, &later_x[odd], nth, sums);
    }
  }
}

KERNEL multiply(PRODUCT_PARAMETERS, EPILOGUE_PARAMETERS) {
  local ProductMemory memory __attribute__((aligned(128)));
  BIND_EPILOGUE();
  const Shares shares = product.shares;
  for (Walk walk = begin_walk(shares, EXPERT_TILES); has_segment(shares, &walk);) {
    const Segment segment = take_segment(shares, EXPERT_TILES, &walk);
    const uint skipped = segment.begin * TILE_ELEMENTS;
    const Source source = {
        (global const uchar*)(AT(const ushort, weights) + weights_index(shares, segment) + skipped),
        (global const uchar*)(AT(const ushort, operand) + operand_index(shares, segment.first_row) + skipped),
        2 * (segment.end - segment.begin), SHARED(&memory)};
    if (product.in_place && get_local_id(0) < segment.rows) {
      memory.factors[get_local_id(0)] = deferred_factor(&epilogue, segment.first_row + get_local_id(0));
    }
    float sums[4][SLAB_SUMS];
    UNROLL for (int i = 0; i < 4 * SLAB_SUMS; i++) sums[i / SLAB_SUMS][i % SLAB_SUMS] = 0;
    multiply_segment(&source, sums);
    const int warp = fresh_thread_index() / 32;
    NO_UNROLL for (int position = 0; position < 64; position += 32) {
      end_slabs(&product, &epilogue, segment, AT(float, partials), warp % 2 * 64 + position, warp / 2 * 64, sums,
                memory.factors);
      UNROLL for (int i = 0; i < SLAB_SUMS; i++) sums[0][i] = sums[2][i], sums[1][i] = sums[3][i];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
}
