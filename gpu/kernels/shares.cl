// How work-groups divide a product, and where they leave their partial sums. Shares in arguments.h has the scheme.

// The units of one tile that fall to one work-group.
typedef struct {
  int weight_tile;
  int first_row;
  int begin;  // in blocks of 64 columns
  int end;
  int slot;
} Segment;

INLINE int slot_of(Shares shares, int tile, int group) { return shares.share == shares.depth ? tile : tile + group; }

INLINE int first_unit(Shares shares) { return get_group_id(0) * shares.share; }
INLINE int end_unit(Shares shares) { return min(first_unit(shares) + shares.share, shares.units); }

INLINE Segment segment_at(Shares shares, int unit) {
  const int tile = (uint)unit / shares.depth, weight_tile = (uint)tile / shares.token_blocks;
  const int begin = unit - tile * shares.depth;
  const int first_row = shares.first_row + (tile - weight_tile * shares.token_blocks) * shares.token_tile;
  const Segment segment = {weight_tile, first_row, begin, min(shares.depth, begin + end_unit(shares) - unit),
                           slot_of(shares, tile, get_group_id(0))};
  return segment;
}

// The first element of the segment's weights, and of its rows of x, at column 0.
INLINE ulong weights_index(Shares shares, Segment segment) {
  return (ulong)(segment.weight_tile * shares.depth) * TILE_ELEMENTS;
}
INLINE ulong operand_index(Shares shares, int row) {
  return (ulong)(row / TILE_ROWS * shares.depth) * TILE_ELEMENTS + row % TILE_ROWS * TILE_COLUMNS;
}
INLINE ulong partials_index(Shares shares, int slot) { return (ulong)(slot * shares.token_tile) * TILE_ROWS; }

// Each 16 weight rows are stored evens first, which gives a lane of a tensor-core fragment adjacent outputs.
INLINE int stored_row(int position) { return (position & ~15) | (position & 1) << 3 | (position & 15) >> 1; }
INLINE int position_of(int row) { return (row & ~15) | (row & 7) << 1 | (row >> 3 & 1); }
