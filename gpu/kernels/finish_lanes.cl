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
} OpenRow;

INLINE Columns open_columns(const Epilogue* e, int pair) {
  const Target target = target_of(e, pair);
  const Columns columns = {pair, target, load_bias(e, pair), load_head_gain(e, pair), load_next_gain(e, target)};
  return columns;
}

INLINE OpenRow open_row(const Epilogue* e, const Columns* columns, int row) {
  const OpenRow open = {output_row(e, row), load_slot(e, row), load_beside(e, row, columns->target)};
  return open;
}

// `factor` completes a deferred norm. Nothing is stored unless the quad `exists`.
INLINE void close_row(const Epilogue* e, const Columns* columns, OpenRow row, bool exists, Quad sums, float factor,
                      local float* cells) {
  Quad values = project_quad(e, sums, factor, columns->bias);
  const float head_squares = has_head_norm(e) ? sum_over_lanes(squares_of(values), e->head_size / 8, cells) : 0;
  values = finish_quad(e, columns->target, values, head_squares, columns->head_gain, row.beside);
  if (exists) store_quad(e, row.index, row.slot, columns->target, values);
  if (!BEGINS_NORMS || !e->norm.begins) return;
  const float own = exists ? store_next_operand(e, row.index, columns->target, values, columns->next_gain) : 0;
  const float squares = sum_over_lanes(own, TILE_QUADS, cells);
  if (exists && get_local_id(0) % TILE_QUADS == 0) store_squares(e, row.index, 2 * columns->pair / TILE_ROWS, squares);
}
