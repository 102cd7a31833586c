// attention_decode.cl as a launch of its own.
#define TEAM GROUP
#include "attention_decode.cl"

KERNEL attend_narrow_tiles(ATTENTION_PARAMETERS) {
  local DecodeShared shared;
  const Attention a = ATTENTION_ARGUMENTS;
  attend_narrow(&a, get_group_id(0), &shared);
}
