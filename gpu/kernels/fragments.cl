// Partial sums from tensor-core fragments in which weights are the rows and tokens the columns.
#include "ptx.cl"
#include "shares.cl"

// A lane holds two adjacent positions, for two tokens of each fragment. These give the ith token's place.
INLINE int fragment_token(int i) { return i / 2 * 8 + i % 2; }
INLINE int fragment_sum(int i) { return i / 2 * 4 + i % 2; }
INLINE int lane_token(void) { return lane_index() % 4 * 2; }
INLINE int lane_position(void) { return lane_index() / 4 * 2; }

// Stores `count` fragments in the segment's part, for 16 weight rows from `position` and 8 tokens each from `first_token`.
INLINE void store_fragments(Shares shares, Segment segment, global float* partials, int position, int first_token,
                            const float* sums, int count) {
  first_token += lane_token();
  const int tokens = segment.rows - first_token;
  global float2* to = (global float2*)(partials + partials_index(shares, segment.part) + first_token * TILE_ROWS +
                                       position + lane_position());
  UNROLL for (int i = 0; i < 2 * count; i++) {
    const int token = fragment_token(i), at = fragment_sum(i);
    if (token < tokens) to[token * (TILE_ROWS / 2)] = (float2)(sums[at], sums[at + 2]);
  }
}
