// The phases of gated_delta.cl, each as a launch with a work-group for each item.
#include "bind.cl"
#include "gated_delta.cl"

KERNEL mix_delta(DELTA_PARAMETERS) {
  local float cells[GROUP];
  BIND_DELTA();
  mix_heads(&delta, get_group_id(0), cells);
}

KERNEL recur_delta(DELTA_PARAMETERS) {
  local DeltaMemory memory;
  BIND_DELTA();
  recur(&delta, get_group_id(0), &memory);
}

KERNEL finish_delta(DELTA_PARAMETERS) {
  local float cells[GROUP];
  BIND_DELTA();
  const int index = get_group_id(0) * TEAM_HEADS + get_local_id(0) / HEAD_QUADS, token = index / delta.value_heads;
  finish_head(&delta, token, index % delta.value_heads, token < delta.tokens, cells);
}
