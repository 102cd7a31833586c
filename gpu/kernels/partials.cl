// Adds up a product's partial sums, in a fixed order.
#include "epilogue.cl"
#include "shares.cl"

#ifndef PARTIALS_IN_FLIGHT
#define PARTIALS_IN_FLIGHT 10
#endif

// One quad's partial sums. The next row's are TILE_ROWS floats further, up to the end of the token tile.
typedef struct {
  global const float4* first;
  int count;
  int stride;
} Partials;

INLINE Partials find_partials(Shares shares, global const float* partials, int row, int pair) {
  const uint within = row - shares.first_row, block = within / shares.token_tile;
  const int position = packed_position(pair), tile = position / TILE_ROWS * shares.token_blocks + block;
  const int first = (uint)(tile * shares.depth) / shares.share;
  const Partials found = {(global const float4*)(partials + partials_index(shares, part_of(shares, tile, first)) +
                                           (within - block * shares.token_tile) * TILE_ROWS + position % TILE_ROWS),
                          (uint)(tile * shares.depth + shares.depth - 1) / shares.share - first + 1,
                          shares.token_tile * (TILE_ROWS / 4)};
  return found;
}

INLINE Quad add_partials(Partials partials) {
  Quad sum = {(float4)0.0f, (float4)0.0f};
  NO_UNROLL for (int done = 0; done < partials.count; done += PARTIALS_IN_FLIGHT) {
    Quad parts[PARTIALS_IN_FLIGHT];
    UNROLL for (int i = 0; i < PARTIALS_IN_FLIGHT; i++) {
      parts[i].a = parts[i].b = 0.0f;
      if (done + i < partials.count) {
        parts[i].a = partials.first[(done + i) * partials.stride];
        parts[i].b = partials.first[(done + i) * partials.stride + 4];
      }
    }
    UNROLL for (int i = 0; i < PARTIALS_IN_FLIGHT; i++) {
      sum.a += parts[i].a;
      sum.b += parts[i].b;
    }
  }
  return sum;
}

// For close_row(). Both halves of a wide head read both, which spares them a barrier.
INLINE float squares_in_other_half(const Epilogue* e, Shares shares, global const float* partials, int row, int pair,
                                   float factor) {
  if (!has_wide_head_norm(e)) return 0;
  const int other = pair ^ kWidestHeadInAWarp / 2;
  const Quad sums = add_partials(find_partials(shares, partials, row, other));
  return squares_of(project_quad(e, sums, factor, load_bias(e, other)));
}
