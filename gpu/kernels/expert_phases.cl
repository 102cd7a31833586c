// The phases before and after experts' products, each as a launch of its own.
#if TIER != TIER_PORTABLE
#include "ptx.cl"
#endif
#include "bind.cl"
#include "expert_sum.cl"
#include "finish_lanes.cl"
#include "prepare.cl"
#include "sort_choices.cl"

// A work-group for each row of x.
KERNEL dispatch_rows(PREPARE_PARAMETERS, SORT_PARAMETERS) {
  local float cells[GROUP];
  local int targets[kMostChoices];
  BIND_PREPARE();
  BIND_SORT();
  prepare.has_residual = prepare.begins_norm = false;
  const int copies = sort.choices / prepare.rows;
  const RowLoads loads = start_row(&prepare, get_group_id(0), 0);
  place_choices(&sort, get_group_id(0), copies, targets);
  prepare_row(&prepare, get_group_id(0), loads, sort.is_gathered ? 0 : copies, targets, cells);
}

// A work-item for each quad.
KERNEL sum_experts(Terms terms, REGION(values), REGION(weights), EPILOGUE_PARAMETERS) {
  local float cells[GROUP];
  BIND_EPILOGUE();
  terms.at[kTermValues] = ADDRESS(values);
  terms.at[kTermWeights] = ADDRESS(weights);
  make_bare(&epilogue);
  const uint quads = epilogue.pairs / 4, index = get_global_id(0);
  const int row = min(index / quads, (uint)terms.rows - 1);
  const Columns columns = open_columns(&epilogue, index % quads * 4);
  const OpenRow open = open_row(&epilogue, &columns, row);
  const Quad sums = add_terms(&terms, &epilogue, row, columns.target);
  close_row(&epilogue, &columns, open, index / quads < terms.rows, sums, 1.0f, 0.0f, cells);
}
