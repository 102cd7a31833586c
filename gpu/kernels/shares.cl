// How work-groups divide a product, and where they leave their partial sums. Shares in arguments.h has the scheme.

// The iterations of one tile that fall to one work-group.
typedef struct {
  int weight_tile;
  int first_row;
  int rows;
  int begin;  // in blocks of 64 columns
  int end;
  int part;  // its array of partial sums
} Segment;

// A work-group's place among its segments.
typedef struct {
  int iteration;
  int end;
  ExpertTile ahead;  // of `iteration`, read one segment early
} Walk;

// A build that will meet no experts says so.
#ifndef EXPERTS
#define EXPERTS 1
#endif

INLINE bool has_experts(Shares shares) { return EXPERTS && shares.expert_tiles > 0; }

INLINE int part_of(Shares shares, int tile, int group) { return shares.share == shares.depth ? tile : tile + group; }

// The list may have been written during this launch.
INLINE ExpertTile expert_tile_of(Shares shares, global const ExpertTile* tiles, int iteration) {
  ExpertTile tile = {0, 0};
  if (!has_experts(shares) || iteration >= shares.iterations) return tile;
  const uint index = (uint)shares.first_row / shares.token_tile + (uint)iteration / shares.expert_tiles;
  const int2 words = as_int2(((global const volatile ulong*)tiles)[index]);
  tile.expert = words.x, tile.rows = words.y;
  return tile;
}

INLINE Walk begin_walk(Shares shares, global const ExpertTile* tiles) {
  const int iteration = has_experts(shares) ? get_group_id(0) : get_group_id(0) * shares.share;
  const Walk walk = {iteration, min(iteration + shares.share, shares.iterations), expert_tile_of(shares, tiles, iteration)};
  return walk;
}

INLINE bool has_segment(Shares shares, const Walk* walk) {
  return has_experts(shares) ? walk->ahead.rows > 0 : walk->iteration < walk->end;
}

INLINE Segment take_expert_segment(Shares shares, global const ExpertTile* tiles, Walk* walk) {
  const int block = (uint)walk->iteration / shares.expert_tiles, within = walk->iteration - block * shares.expert_tiles;
  const Segment segment = {walk->ahead.expert * shares.expert_tiles + within,
                           shares.first_row + block * shares.token_tile,
                           walk->ahead.rows,
                           0,
                           shares.depth,
                           within * shares.token_blocks + block};
  walk->iteration += get_num_groups(0);
  walk->ahead = expert_tile_of(shares, tiles, walk->iteration);
  return segment;
}

INLINE Segment take_segment(Shares shares, global const ExpertTile* tiles, Walk* walk) {
  if (has_experts(shares)) return take_expert_segment(shares, tiles, walk);
  const int tile = (uint)walk->iteration / shares.depth, weight_tile = (uint)tile / shares.token_blocks;
  const int begin = walk->iteration - tile * shares.depth, end = min(shares.depth, begin + walk->end - walk->iteration);
  const int first_row = shares.first_row + (tile - weight_tile * shares.token_blocks) * shares.token_tile;
  const Segment segment = {weight_tile, first_row, min(shares.token_tile, shares.end_row - first_row),
                           begin,       end,       part_of(shares, tile, get_group_id(0))};
  walk->iteration += end - begin;
  return segment;
}

// The first element of the segment's weights, and of its rows of x, at column 0.
INLINE ulong weights_index(Shares shares, Segment segment) {
  return (ulong)(segment.weight_tile * shares.depth) * TILE_ELEMENTS;
}
INLINE ulong operand_index(Shares shares, int row) {
  return (ulong)(row / TILE_ROWS * shares.depth) * TILE_ELEMENTS + row % TILE_ROWS * TILE_COLUMNS;
}
INLINE ulong partials_index(Shares shares, int part) { return (ulong)(part * shares.token_tile) * TILE_ROWS; }

// Each 16 weight rows are stored evens first, which gives a lane of a tensor-core fragment adjacent outputs.
INLINE int stored_row(int position) { return (position & ~15) | (position & 1) << 3 | (position & 15) >> 1; }
INLINE int position_of(int row) { return (row & ~15) | (row & 7) << 1 | (row >> 3 & 1); }
