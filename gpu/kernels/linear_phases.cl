// The phases before and after a product, each as a launch of its own.
#include "bind.cl"
#include "finish.cl"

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
  finish_and_prepare_row(&epilogue, product.shares, AT(const float, partials), &prepare, get_group_id(0), cells);
}
