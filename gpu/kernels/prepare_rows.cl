// A Prepare as a launch of its own, with a work-group for each row.
#if TIER != TIER_PORTABLE
#include "ptx.cl"
#endif
#include "bind.cl"
#include "prepare.cl"

KERNEL prepare_rows(PREPARE_PARAMETERS) {
  local float cells[GROUP];
  BIND_PREPARE();
  prepare_row(&prepare, get_group_id(0), start_row(&prepare, get_group_id(0), 0), 0, 0, cells);
}
