// An epilogue in which adjacent work-items have adjacent quads of a row, so that they can sum squares across a head or
// a tile. With HEAD_NORMS or BEGINS_NORMS the whole team calls it, or in the tensor-core tiers whole warps.
#include "team.cl"

#include "deferred_norm.cl"

#define TILE_QUADS (TILE_ROWS / 8)

// What a work-item keeps from row to row.
typedef struct {
  int pair;
  Target target;
  Quad bias;
  Quad head_gain;
  Quad next_gain;
} Columns;

// A row whose loads have started. The caller then fetches the sums, and both waits overlap.
typedef struct {
  int index;
  int slot;
  Quad beside;
  Quad factor;
} OpenRow;

INLINE Columns open_columns(const Epilogue* e, int pair) {
  const Target target = target_of(e, pair);
  const Columns columns = {pair, target, load_bias(e, pair), load_head_gain(e, pair), load_next_gain(e, target)};
  return columns;
}

INLINE OpenRow open_row(const Epilogue* e, const Columns* columns, int row) {
  const OpenRow open = {output_row(e, row), load_slot(e, row), load_beside(e, row, columns->target),
                        load_factor(e, row, columns->target)};
  return open;
}

// `factor` completes a deferred norm. Nothing is stored unless the quad `exists`. Of a head too wide for a warp,
// `other_squares` are those of the quad at the same place in its other half.
INLINE void close_row(const Epilogue* e, const Columns* columns, OpenRow row, bool exists, Quad sums, float factor,
                      float other_squares, local float* cells) {
  Quad values = project_quad(e, sums, factor, columns->bias);
  const float own_squares = has_wide_head_norm(e) ? squares_of(values) + other_squares : squares_of(values);
  const int head_lanes = has_wide_head_norm(e) ? 32 : e->head_size / 8;
  const float head_squares = has_head_norm(e) ? sum_over_lanes(own_squares, head_lanes, cells) : 0;
  values = finish_quad(e, columns->target, values, head_squares, columns->head_gain, row.beside, row.factor);
  if (exists) store_quad(e, row.index, row.slot, columns->target, values);
  if (!BEGINS_NORMS || !e->norm.begins) return;
  const float own = exists ? store_next_operand(e, row.index, columns->target, values, columns->next_gain) : 0;
  const float squares = sum_over_lanes(own, TILE_QUADS, cells);
  if (exists && get_local_id(0) % TILE_QUADS == 0) store_squares(e, row.index, 2 * columns->pair / TILE_ROWS, squares);
}
