// Four columns of a row at a time, where the row need not be a whole number of fours.

// A kernel that will meet no such row says so, and builds much sooner.
#ifndef MAY_BE_RAGGED
#define MAY_BE_RAGGED 1
#endif

// Columns from `width` on read as zero. `row` is the index of the row's first element.
INLINE float4 load_columns(bool ragged, int type, global const void* from, ulong row, int column, int width) {
  if (column >= width) return 0.0f;
  const ulong at = row + column;
  if (!MAY_BE_RAGGED || !ragged) return load4(type, from, at);
  return (float4)(load1(type, from, at), column + 1 < width ? load1(type, from, at + 1) : 0.0f,
                  column + 2 < width ? load1(type, from, at + 2) : 0.0f,
                  column + 3 < width ? load1(type, from, at + 3) : 0.0f);
}

INLINE float component(float4 values, int i) {
  return i == 0 ? values.x : i == 1 ? values.y : i == 2 ? values.z : values.w;
}

// Writes to a dense matrix or a tiled one, whose padding columns it writes too.
INLINE void store_columns(bool ragged, bool tiled, int type, global void* to, int row, int column, int width,
                          float4 values) {
  if (column >= (tiled ? (width + TILE_COLUMNS - 1) & -TILE_COLUMNS : width)) return;
  const ulong at = matrix_index(tiled, row, column, width);
  if (tiled || !MAY_BE_RAGGED || !ragged) {
    store4(type, to, at, values);
  } else {
    NO_UNROLL for (int i = 0; i < min(4, width - column); i++) store1(type, to, at + i, component(values, i));
  }
}
