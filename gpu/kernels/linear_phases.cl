// The phases before and after a product, each as a launch of its own.
#include "bind.cl"
#include "prepare.cl"
#include "partials.cl"

INLINE void finish_partials(const Epilogue* e, Shares shares, global const float* partials, int row, int pair) {
  const Target target = target_of(e, pair);
  const int slot = load_slot(e, row);
  const Extras extras = load_extras(e, row, pair, target);
  store_quad(e, row, slot, target, finish_quad(e, target, add_partials(shares, partials, row, pair), 1.0f, extras));
}

// A work-group for each row.
KERNEL prepare_rows(PREPARE_PARAMETERS) {
  local float cells[GROUP];
  BIND_PREPARE();
  prepare_row(&prepare, get_group_id(0), cells);
}

// A work-item for each quad.
KERNEL finish_quads(PRODUCT_PARAMETERS, EPILOGUE_PARAMETERS) {
  BIND_EPILOGUE();
  const uint quads = epilogue.pairs / 4, index = get_global_id(0);
  const int row = product.shares.first_row + index / quads;
  if (row >= product.shares.end_row) return;
  finish_partials(&epilogue, product.shares, AT(const float, partials), row, index % quads * 4);
}

// A work-group for each row.
KERNEL finish_and_prepare_rows(PRODUCT_PARAMETERS, EPILOGUE_PARAMETERS, PREPARE_PARAMETERS) {
  local float cells[GROUP];
  BIND_EPILOGUE();
  BIND_PREPARE();
  NO_UNROLL for (int pair = 4 * get_local_id(0); pair < epilogue.pairs; pair += 4 * GROUP) {
    finish_partials(&epilogue, product.shares, AT(const float, partials), get_group_id(0), pair);
  }
  TEAM_SYNC();
  prepare_row(&prepare, get_group_id(0), cells);
}
