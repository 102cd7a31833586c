// attention_decode.cl as a launch of its own.
#define TEAM GROUP
#include "attention_decode.cl"

KERNEL attend_narrow_tiles(ATTENTION_PARAMETERS) {
  local DecodeShared shared;
  const Attention a = ATTENTION_ARGUMENTS;
  const AttentionTile tile = a.tiles[tile_of(&a, get_group_id(0))];
  DecodeLane lane;
  attend_to_pages(&a, &tile, get_group_id(0), &shared, &lane);
  end_item(&a, tile, get_group_id(0), &shared, &lane);
}
