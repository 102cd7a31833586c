// Weights held as codes (graph/coding.h), and how plain OpenCL C reads them. gpu/layout/coded_packing.cpp writes them.
//
// A tile of 128 rows by 64 columns is a block: its codes, its f16 scales, and any zeros. Codes lie as tensor cores want
// their left operand, so they need no shuffle. Each 16 rows are a slab, of as many words for each of 32 lanes as a code
// has bits: [word][lane]. Lane l has row l / 4 and the lower row, 8 below. Of each step of 16 columns it has those from
// 2 * (l % 4) that are 0, 8, 1 and 9 further, in a word's four bytes. So a pair of neighbours is 16 bits apart.
// - At 8 bits, words 0 to 3 are the upper row's steps, and 4 to 7 the lower's. Integers are signed.
// - Otherwise those of the first four have the low 4 bits of both rows, upper first. The rest have the high bits, which
//   fill each byte in the same order, step after step.
//
// The scales of a lane's rows are adjacent, [group][upper, lower], and so are their zeros.

// A `coding` is the number of a BlockCoding (gpu/layout/block_coding.h), or 0 for floats.
#define BITS_OF(coding) ((coding) % 10)
#define GROUPS_OF(coding) ((coding) / 10 % 10)
#define ZEROS_OF(coding) ((coding) / 100 % 10)
#define LEVELS_OF(coding) ((coding) / 1000)
// CODING is that of a kernel's weights. One that is built for any reads it from the product, and knows it is not 0.
#define CODING_OF(product) (CODING < 0 ? max((product).coding, 1) : CODING)
enum { kNoZeros, kWholeZeros, kFractionalZeros };  // each is also the bytes of one
enum { kIntegers, kFp8, kFp4, kNonlinear, kOdd };

#define SLAB_BYTES(coding) (128 * BITS_OF(coding))
#define CODE_BYTES(coding) (8 * SLAB_BYTES(coding))
#define ZEROS_OFFSET(coding) (CODE_BYTES(coding) + TILE_ROWS * GROUPS_OF(coding) * 2)
#define CODED_BLOCK_BYTES(coding) (ZEROS_OFFSET(coding) + TILE_ROWS * GROUPS_OF(coding) * ZEROS_OF(coding))

#define FRACTIONAL_PIVOT 8
INLINE uint pivot_of(int coding) {
  return BITS_OF(coding) == 5 && ZEROS_OF(coding) == kFractionalZeros ? FRACTIONAL_PIVOT : 1 << (BITS_OF(coding) - 1);
}

// table_of in graph/coding.h, as signed bytes.
INLINE uint4 table_of(int coding) {
  if (LEVELS_OF(coding) == kFp4) return (uint4)(0x03020100u, 0x0c080604u, 0xfdfeff00u, 0xf4f8fafcu);
  if (LEVELS_OF(coding) == kOdd) return (uint4)(0x07050301u, 0x0f0d0b09u, 0xf9fbfdffu, 0xf1f3f5f7u);
  return (uint4)(0xbfad9881u, 0xf6eaddcfu, 0x26190d01u, 0x71594535u);
}

// Exact for small numbers, and faster than a conversion.
INLINE float8 float_difference(uint8 a, uint b) { return as_float8(a | 0x4b000000u) - as_float(b | 0x4b000000u); }

// Over 256. Devices may flush subnormals, so none arises on the way.
INLINE float8 fp8_levels(uint8 codes) {
  const float8 normal = as_float8(((codes & 0x7f) << 20) + (112 << 23));
  return as_float8(as_uint8(select(normal, 2 * normal - 0x1p-14f, (codes & 0x78) == 0)) | (codes & 0x80) << 24);
}

INLINE float8 table_levels(uint4 table, uint8 codes) {
  const uint8 low = select((uint8)table.x, (uint8)table.y, (codes & 4) != 0);
  const uint8 high = select((uint8)table.z, (uint8)table.w, (codes & 4) != 0);
  return float_difference((select(low, high, (codes & 8) != 0) >> 8 * (codes & 3) & 255) ^ 128, 128);
}

// The 8 codes from a column that is a multiple of 8, in a block's row.
INLINE uint8 read_run(int coding, global const uchar* block, int row, int column) {
  const int bits = BITS_OF(coding), lower = row >> 3 & 1, step = column >> 4;
  global const uint4* words = (global const uint4*)(block + (row >> 4) * SLAB_BYTES(coding)) + (row & 7);
  uint4 bytes = bits == 8 ? words[8 * (4 * lower + step)] : words[8 * step] >> 4 * lower & 0x0f0f0f0fu;
  if (bits == 5 || bits == 6) {
    const int place = (2 * step + lower) * (bits - 4);
    bytes |= (words[8 * (4 + (place >> 3))] >> (place & 7) & (bits == 5 ? 0x01010101u : 0x03030303u)) << 4;
  }
  bytes >>= column & 8;
  return (uint8)(bytes, bytes >> 16).s04152637 & 255;
}

// Their weights, before a last rounding to `type`. The other roundings are those of coded_fragments.cl.
INLINE float8 decode_run(int coding, int type, global const uchar* block, int row, int column) {
  const uint8 codes = read_run(coding, block, row, column);
  const int pair = (row >> 4) * 8 + (row & 7);
  const int group = 2 * (pair * GROUPS_OF(coding) + (column * GROUPS_OF(coding) >> 6)) + (row >> 3 & 1);
  const float scale = round_to(type, load1(F16, block + CODE_BYTES(coding), group));
  if (LEVELS_OF(coding) == kFp8) return fp8_levels(codes) * scale;
  if (LEVELS_OF(coding) != kIntegers) return table_levels(table_of(coding), codes) * scale;

  global const uchar* zeros = block + ZEROS_OFFSET(coding);
  const uint zero = ZEROS_OF(coding) == kWholeZeros ? zeros[group] : pivot_of(coding);
  const float8 steps = float_difference(BITS_OF(coding) == 8 ? codes ^ 128 : codes, zero);
  if (ZEROS_OF(coding) != kFractionalZeros) return steps * scale;
  return steps * scale + round_to(type, scale * round_to(type, FRACTIONAL_PIVOT - load1(F16, zeros, group)));
}

// The weight that a matrix of floats would have at `index`.
INLINE float decode_element(int coding, global const uchar* matrix, ulong index) {
  const int row = index % TILE_ELEMENTS / TILE_COLUMNS, column = index % TILE_COLUMNS ^ (row & 7) << 3;
  global const uchar* block = matrix + index / TILE_ELEMENTS * CODED_BLOCK_BYTES(coding);
  const float8 run = decode_run(coding, F32, block, row, column & ~7);
  const float4 four = column & 4 ? run.hi : run.lo;
  const float2 two = column & 2 ? four.hi : four.lo;
  return column & 1 ? two.y : two.x;
}

// A run of 8 from tile `tile` of a packed matrix, which holds elements of `type` if `coding` is 0.
INLINE float8 load_run(int type, int coding, global const void* matrix, uint tile, int row, int column) {
  if (coding == 0) return load8(type, matrix, (ulong)tile * TILE_ELEMENTS + tiled_index(row, column, TILE_COLUMNS));
  return decode_run(coding, F32, (global const uchar*)matrix + (ulong)tile * CODED_BLOCK_BYTES(coding), row, column);
}
