// attention_team.cl as launches of its own.
#include "attention_team.cl"

KERNEL attend(ATTENTION_PARAMETERS) {
  local AttentionMemory shared;
  const Attention a = ATTENTION_ARGUMENTS;
  attend_to_tile(&a, get_group_id(0), &shared);
}

// OpenCL 1.2 shows one work-group's writes to another only in a later launch.
KERNEL merge_splits(ATTENTION_PARAMETERS) {
  const Attention a = ATTENTION_ARGUMENTS;
  merge_split(&a, get_group_id(0));
}
