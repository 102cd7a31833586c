// Weights held as codes of 4 or 8 bits: value = scale * (code - zero). gpu/coded_packing.cpp writes them.
//
// A tile of 128 rows by 64 columns is a block: its codes, its f16 scales and, at 4 bits, its zeros. Codes lie as
// mma.sync wants its left operand, so a lane loads 16 bytes and needs no shuffle. Each 16 rows are a slab, and lane l
// of a slab has rows l / 4 and 8 below, and in each run of 8 columns the pair from 2 * (l % 4). A pair's codes are 16
// bits apart in a word, and further pairs fill the gaps: lower row, then next run. 8-bit codes are signed.
//
// Each 32 columns of a row have a scale. A lane's four are adjacent, again lower row first, and so are its zeros.

#define CODE_BYTES(bits) (TILE_ELEMENTS / 8 * (bits))
#define SCALE_BYTES (TILE_ROWS * 4)
#define CODED_BLOCK_BYTES(bits) (CODE_BYTES(bits) + SCALE_BYTES + ((bits) == 4 ? SCALE_BYTES / 2 : 0))

// Exact for small numbers, and faster than a conversion.
INLINE float8 offset_floats(uint8 integers) { return as_float8(integers | 0x4b000000u); }

// The 8 weights from a column that is a multiple of 8, in a block's row. The scale is rounded to `scale_type`.
INLINE float8 decode_run(int bits, int scale_type, global const uchar* block, int row, int column) {
  const int slab = row >> 4, first_lane = (row & 7) * 4, lower = row >> 3 & 1, run = column >> 3;
  const int word = bits == 4 ? slab * 128 + (run >> 1) : slab * 256 + (run >> 2) * 128 + (run & 3);
  global const uint* words = (global const uint*)block + word + 4 * first_lane;
  const uint gap = bits == 4 ? (run & 1) * 2 + lower : lower;
  const uint4 pairs = (uint4)(words[0], words[4], words[8], words[12]) >> gap * bits;
  const uint8 codes = (uint8)(pairs, pairs >> 16).s04152637;

  const int group = slab * 32 + first_lane + (run >> 2) * 2 + lower;
  const float scale = round_to(scale_type, load1(F16, block + CODE_BYTES(bits), group));
  const uint zero = bits == 4 ? block[CODE_BYTES(bits) + SCALE_BYTES + group] : 128;
  return (offset_floats(bits == 4 ? codes & 15 : (codes & 255) ^ 128) - as_float(zero | 0x4b000000u)) * scale;
}

// The weight that a matrix of floats would have at `index`.
INLINE float decode_element(int bits, global const uchar* matrix, ulong index) {
  const int row = index % TILE_ELEMENTS / TILE_COLUMNS, column = index % TILE_COLUMNS ^ (row & 7) << 3;
  const float8 run = decode_run(bits, F32, matrix + index / TILE_ELEMENTS * CODED_BLOCK_BYTES(bits), row, column & ~7);
  const float4 four = column & 4 ? run.hi : run.lo;
  const float2 two = column & 2 ? four.hi : four.lo;
  return column & 1 ? two.y : two.x;
}

// A run of 8 from tile `tile` of a packed matrix, which holds elements of `type` if `bits` is 0.
INLINE float8 load_run(int type, int bits, global const void* matrix, uint tile, int row, int column) {
  if (bits == 0) return load8(type, matrix, (ulong)tile * TILE_ELEMENTS + tiled_index(row, column, TILE_COLUMNS));
  return decode_run(bits, F32, (global const uchar*)matrix + (ulong)tile * CODED_BLOCK_BYTES(bits), row, column);
}
