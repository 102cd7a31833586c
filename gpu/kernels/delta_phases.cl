// The phases of Gated DeltaNet, each as a launch with a work-group for each item.
#if TIER != TIER_PORTABLE
#include "ptx.cl"
#endif
#include "bind.cl"
#include "delta_brief.cl"
#include "delta_mix.cl"
#include "delta_steps.cl"

#if IS_BRIEF
KERNEL recur_briefly(DELTA_PARAMETERS) {
  local BriefMemory memory;
  BIND_DELTA();
  advance_briefly(&delta, get_group_id(0), &memory);
}
#else
KERNEL mix_delta(DELTA_PARAMETERS) {
  local float cells[GROUP];
  BIND_DELTA();
  mix_run(&delta, get_group_id(0), cells);
}

KERNEL recur_delta(DELTA_PARAMETERS) {
  local StepsMemory memory;
  BIND_DELTA();
  advance_by_steps(&delta, get_group_id(0), &memory);
}

KERNEL finish_delta(DELTA_PARAMETERS) {
  local float cells[GROUP];
  BIND_DELTA();
  const int index = get_group_id(0) * TEAM_HEADS + get_local_id(0) / HEAD_QUADS;
  const int token = index / delta.value_heads, head = index % delta.value_heads;
  const bool exists = token < delta.tokens && own_channel() < delta.value_size;
  const float4 o = exists ? load4(F32, mixed_row(&delta, token), columns_of(&delta, head).v + own_channel()) : 0.0f;
  finish_head(&delta, token, head, exists, o, load_gate(&delta, token, head, exists), cells);
}
#endif
