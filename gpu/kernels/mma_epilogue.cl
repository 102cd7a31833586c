// What becomes of a segment's sums in the products by mma.sync: the epilogue, or a store as partial sums.
#include "bind.cl"
#include "fragments.cl"
#include "plain_epilogue.cl"

#define SLAB_SUMS (WARP_TOKENS / 2)  // for 16 weight rows

// A lane has two adjacent positions for two tokens. It trades with the lane four further, for four and one.
INLINE float4 gather_positions(const float sums[4], bool odd) {
  const float2 even_token = (float2)(sums[0], sums[2]), odd_token = (float2)(sums[1], sums[3]);
  const float2 given = odd ? even_token : odd_token;
  const float2 taken = (float2)(shuffle_xor(given.x, 4), shuffle_xor(given.y, 4));
  return odd ? (float4)(taken, odd_token) : (float4)(even_token, taken);
}

// Sums move down through their registers, so that the loop need not be unrolled. The next rows' loads are under way
// while these are finished.
INLINE void finish_slabs(Epilogue* e, Segment segment, int position, int first_token, float sums[2][SLAB_SUMS],
                         local const float* factors) {
  const uint tiles = 2 * e->pairs / TILE_ROWS;
  const ulong biases = e->at[kBias];
  e->at[kBias] = bias_of_expert(e, biases, segment.weight_tile / tiles);
  const int pair = (segment.weight_tile % tiles * TILE_ROWS + position) / 2 + lane_index() / 8 * 4;
  const Columns columns = open_columns(e, pair);
  e->at[kBias] = biases;
  const int odd = lane_index() / 4 % 2, own = lane_token() + odd;
  const int last = min(segment.rows, first_token + WARP_TOKENS) - 1;
  OpenRow open = open_row(e, &columns, segment.first_row + min(first_token + own, last));
  NO_UNROLL for (int first = first_token; first <= last; first += 8) {
    const OpenRow next = open_row(e, &columns, segment.first_row + min(first + 8 + own, last));
    const Quad quad = {gather_positions(sums[0], odd), gather_positions(sums[1], odd)};
    UNROLL for (int i = 4; i < SLAB_SUMS; i++) sums[0][i - 4] = sums[0][i], sums[1][i - 4] = sums[1][i];
    close_row(e, &columns, open, first + own <= last, quad, factors[min(first + own, last)], 0.0f, 0);
    open = next;
  }
}

// For a warp's 32 weight rows from `position`, and its WARP_TOKENS rows of x from `first_token`.
INLINE void end_slabs(const Product* product, Epilogue* e, Segment segment, global float* partials, int position,
                      int first_token, float sums[2][SLAB_SUMS], local const float* factors) {
  if (product->in_place) {
    finish_slabs(e, segment, position, first_token, sums, factors);
    return;
  }
  UNROLL for (int slab = 0; slab < 2; slab++) {
    store_fragments(product->shares, segment, partials, position + 16 * slab, first_token, sums[slab], WARP_TOKENS / 8);
  }
}
