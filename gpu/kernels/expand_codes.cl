// Turns a matrix of CODING into tiles of TYPE, a work-group a tile, for products with many rows. The weights
// are those that coded_fragments.cl makes, so they do not depend on the number of rows.
#include "coded.cl"

KERNEL expand_codes(REGION(codes), REGION(tiles)) {
  global const uchar* block = AT(const uchar, codes) + (ulong)get_group_id(0) * CODED_BLOCK_BYTES(CODING);
  global ushort* tile = AT(ushort, tiles) + (ulong)get_group_id(0) * TILE_ELEMENTS;
  const int column = get_local_id(0) % 8 * 8;
  uint4 runs[TILE_ELEMENTS / 8 / GROUP];
  UNROLL for (int i = 0; i < TILE_ELEMENTS / 8 / GROUP; i++) {
    const float8 run = decode_run(CODING, TYPE, block, (i * GROUP + get_local_id(0)) / 8, column);
    runs[i] = (uint4)(pack4(TYPE, run.lo), pack4(TYPE, run.hi));
  }
  UNROLL for (int i = 0; i < TILE_ELEMENTS / 8 / GROUP; i++) {
    *(global uint4*)(tile + tiled_index((i * GROUP + get_local_id(0)) / 8, column, TILE_COLUMNS)) = runs[i];
  }
}
