// Attention for narrow tiles on tensor cores, as a launch of its own.
#define TEAM GROUP
#include "attention_ptx.cl"
#if BATCH_INVARIANT
#include "attention_spans_narrow.cl"
#else
#include "attention_decode.cl"
#endif

KERNEL attend_narrow_tiles(ATTENTION_PARAMETERS) {
  local DecodeShared shared;
  const Attention a = ATTENTION_ARGUMENTS;
#if BATCH_INVARIANT
  attend_to_spans(&a, get_group_id(0), &shared);
#else
  const AttentionTile tile = a.tiles[tile_of(&a, get_group_id(0))];
  DecodeLane lane;
  attend_to_pages(&a, &tile, get_group_id(0), &shared, &lane);
  end_item(&a, tile, get_group_id(0), &shared, &lane);
#endif
}
