// Lists the tiles that experts' products read, with one team of TEAM work-items. Sort in arguments.h has the scheme.
#include "team.cl"

#define CHOICES_IN_FLIGHT 8

INLINE void rank_choices(const Sort* s, local int* counts) {
  for (int first = get_local_id(0); first < s->choices; first += TEAM * CHOICES_IN_FLIGHT) {
    int experts[CHOICES_IN_FLIGHT];
    UNROLL for (int i = 0; i < CHOICES_IN_FLIGHT; i++) {
      experts[i] = ((global const int*)s->at[kSortChoices])[min(first + i * TEAM, s->choices - 1)];
    }
    UNROLL for (int i = 0; i < CHOICES_IN_FLIGHT; i++) {
      const int choice = first + i * TEAM;
      if (choice < s->choices) ((global int*)s->at[kSortRanks])[choice] = atomic_inc(counts + experts[i]);
    }
  }
}

INLINE int tiles_before(int expert, local const int4* counts, int token_tile) {
  const int shift = 31 - clz(token_tile);
  int4 tiles = select((int4)0, (counts[expert / 4] + token_tile - 1) >> shift, (int4)(0, 1, 2, 3) < expert % 4);
  for (int i = 0; i < expert / 4; i++) tiles += (counts[i] + token_tile - 1) >> shift;
  return tiles.x + tiles.y + tiles.z + tiles.w;
}

// `counts` has room for kMostExperts.
INLINE void sort_choices(const Sort* s, local int4* counts) {
  const int thread = get_local_id(0), token_tile = s->token_tile;
  global ExpertTile* tiles = (global ExpertTile*)s->at[kSortTiles];
  if (s->is_lone) {
    const ExpertTile own = {((global const int*)s->at[kSortChoices])[min(thread, s->choices - 1)], 1};
    if (thread < s->choices) tiles[thread] = own;
    return;
  }
  const ExpertTile none = {0, 0};
  for (int i = thread; i < s->tiles; i += TEAM) tiles[i] = none;
  for (int i = thread; 4 * i < s->experts; i += TEAM) counts[i] = 0;
  TEAM_SYNC();
  rank_choices(s, (local int*)counts);
  TEAM_SYNC();
  for (int expert = thread; expert < s->experts; expert += TEAM) {
    int left = ((local const int*)counts)[expert];
    if (left == 0) continue;
    int at = tiles_before(expert, counts, token_tile);
    ((global int*)s->at[kSortFirstRows])[expert] = at * token_tile;
    for (; left > 0; left -= token_tile) {
      const ExpertTile tile = {expert, min(left, token_tile)};
      tiles[at++] = tile;
    }
  }
}

INLINE int sorted_row_of(const Sort* s, int choice) {
  if (s->is_lone) return choice * s->token_tile;
  const int expert = ((global const int*)s->at[kSortChoices])[choice];
  return ((global const int*)s->at[kSortFirstRows])[expert] + ((global const int*)s->at[kSortRanks])[choice];
}

// Lists in `targets` the sorted rows of one row's choices, of which it has `copies`.
INLINE void place_choices(const Sort* s, int row, int copies, local int* targets) {
  if (get_local_id(0) < copies) {
    const int choice = row * copies + get_local_id(0), sorted = sorted_row_of(s, choice);
    targets[get_local_id(0)] = sorted;
    ((global int*)s->at[kSortSources])[sorted] = choice;
  }
  TEAM_SYNC();
}
