// The epilogue of product_tiles.cl, straight from wgmma's registers. It has no loops over them, since a loop that the
// compiler declined to unroll would move them all to memory.
#include "deferred_norm.cl"
#include "wgmma_product.cl"

#define GROUPS (WGMMA_WIDTH / 32)  // of 16 pairs
#define SQUARE_LOADS (kMostSquares / 16)

typedef struct {
  int index;  // past the end, the last row stands in, which avoids branches
  bool exists;
  int slot;
  float4 parts[SQUARE_LOADS];  // this lane's quarter of a deferred norm's
  float factor;
  float head_squares[8];  // for each group
  float squares;
} Row;

// A work-item's place in a tile: two rows 8 apart, and 4 pairs of each group.
typedef struct {
  Row upper;
  Row lower;
  int pair;
} Lane;

typedef struct {
  Quad upper;
  Quad lower;
  Quad gain;
} Group;

INLINE int first_part(int load) { return 16 * load + lane_index() % 4 * 4; }

INLINE float sum_over_row(float value) {
  value += shuffle_xor(value, 2);
  return value + shuffle_xor(value, 1);
}

// Its loads have the whole product to arrive in.
INLINE Row row_at(const Epilogue* e, int rows, int index) {
  Row row;
  row.index = output_row(e, min(index, rows - 1));
  row.exists = index < rows;
  row.slot = load_slot(e, row.index);
  UNROLL for (int i = 0; i < SQUARE_LOADS; i++) row.parts[i] = load_squares(e, row.index, first_part(i));
  row.squares = 0;
  return row;
}

INLINE Lane lane_in(const Epilogue* e, int rows, int2 origin) {
  const int row = origin.x + get_local_id(0) / 32 * 16 + lane_index() / 4;
  const Lane lane = {row_at(e, rows, row), row_at(e, rows, row + 8), origin.y / 2 + lane_index() % 4 * 4};
  return lane;
}

INLINE void set_factor(const Epilogue* e, Row* row) {
  float squares = 0;
  UNROLL for (int i = 0; i < SQUARE_LOADS; i++) squares += add_squares(e, row->parts[i], first_part(i));
  row->factor = norm_factor(e, sum_over_row(squares));
}

INLINE Quad quad_of(const float* sums) {
  const Quad quad = {(float4)(sums[0], sums[4], sums[1], sums[5]), (float4)(sums[8], sums[12], sums[9], sums[13])};
  return quad;
}

// Past the last group, or the last pair, the last stands in.
INLINE int clamp_group(int group) { return group < GROUPS ? group : GROUPS - 1; }
INLINE int pair_of(const Epilogue* e, const Lane* lane, int group) {
  return min(lane->pair + 16 * group, e->pairs - 4);
}

// This lane's share, for its upper and lower row.
INLINE float2 group_squares(const Epilogue* e, const Lane* lane, const float* sums, int group) {
  group = clamp_group(group);
  const Quad bias = load_bias(e, pair_of(e, lane, group));
  return (float2)(squares_of(project_quad(e, quad_of(sums + 16 * group), lane->upper.factor, bias)),
                  squares_of(project_quad(e, quad_of(sums + 16 * group + 2), lane->lower.factor, bias)));
}

// A tile holds whole heads.
INLINE void sum_head_squares(const Epilogue* e, Lane* lane, const float* sums) {
#if HEAD_NORMS
  const float2 squares[8] = {group_squares(e, lane, sums, 0), group_squares(e, lane, sums, 1),
                             group_squares(e, lane, sums, 2), group_squares(e, lane, sums, 3),
                             group_squares(e, lane, sums, 4), group_squares(e, lane, sums, 5),
                             group_squares(e, lane, sums, 6), group_squares(e, lane, sums, 7)};
  UNROLL for (int first = 0; first < GROUPS; first += HEAD_SIZE / 32) {
    const float2* own = squares + first;  // added in the order of sum_over_lanes() in team.cl
    float2 sum = HEAD_SIZE == 32 ? own[0] : own[0] + own[1];
    if (HEAD_SIZE == 128) sum = (own[0] + own[2]) + (own[1] + own[3]);
    if (HEAD_SIZE == 256) sum = ((own[0] + own[4]) + (own[2] + own[6])) + ((own[1] + own[5]) + (own[3] + own[7]));
    const float upper = sum_over_row(sum.x), lower = sum_over_row(sum.y);
    UNROLL for (int i = 0; i < HEAD_SIZE / 32; i++) {
      lane->upper.head_squares[first + i] = upper;
      lane->lower.head_squares[first + i] = lower;
    }
  }
#endif
}

INLINE Quad compute_quad(const Epilogue* e, const Row* row, int group, int pair, Target target, const float* sums) {
  const Quad values = project_quad(e, quad_of(sums), row->factor, load_bias(e, pair));
  return finish_quad(e, target, values, HEAD_NORMS ? row->head_squares[group] : 0, load_head_gain(e, pair),
                     load_beside(e, row->index, target), load_factor(e, row->index, target));
}

INLINE Group compute_group(const Epilogue* e, const Lane* lane, const float* sums, int group) {
  group = clamp_group(group);
  const int pair = pair_of(e, lane, group);
  const Target target = target_of(e, pair);
  const Group values = {compute_quad(e, &lane->upper, group, pair, target, sums + 16 * group),
                        compute_quad(e, &lane->lower, group, pair, target, sums + 16 * group + 2),
                        load_next_gain(e, target)};
  return values;
}

INLINE void store_row(const Epilogue* e, Row* row, Target target, Quad values, Quad gain) {
  if (!row->exists) return;
  store_quad(e, row->index, row->slot, target, values);
  if (HAS_RESIDUAL && e->norm.begins) row->squares += store_next_operand(e, row->index, target, values, gain);
}

INLINE void store_group(const Epilogue* e, Lane* lane, int group, Group values) {
  const int pair = lane->pair + 16 * group;
  if (group >= GROUPS || pair >= e->pairs) return;
  const Target target = target_of(e, pair);
  store_row(e, &lane->upper, target, values.upper, values.gain);
  store_row(e, &lane->lower, target, values.lower, values.gain);
}

// Three groups are computed before any is stored, so that no load waits for a store that might overlap it.
INLINE void finish_groups(const Epilogue* e, Lane* lane, const float* sums, int first) {
  const Group a = compute_group(e, lane, sums, first);
  const Group b = compute_group(e, lane, sums, first + 1);
  const Group c = compute_group(e, lane, sums, first + 2);
  store_group(e, lane, first, a);
  store_group(e, lane, first + 1, b);
  store_group(e, lane, first + 2, c);
}

INLINE void publish_squares(const Epilogue* e, const Lane* lane, const Row* row) {
  const float squares = sum_over_row(row->squares);
  if (row->exists && lane_index() % 4 == 0) store_squares(e, row->index, 2 * lane->pair / WGMMA_WIDTH, squares);
}

// The rows' factors are set.
INLINE void finish_tile(const Epilogue* e, Lane lane, const float* sums) {
  sum_head_squares(e, &lane, sums);
  finish_groups(e, &lane, sums, 0);
  finish_groups(e, &lane, sums, 3);
  if (GROUPS > 6) finish_groups(e, &lane, sums, 6);
  if (!e->norm.begins) return;
  publish_squares(e, &lane, &lane.upper);
  publish_squares(e, &lane, &lane.lower);
}
