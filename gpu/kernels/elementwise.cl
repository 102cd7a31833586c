// The ops that give each work-item one element, or one run of bytes.
#include "bind.cl"
#include "cache_layout.cl"
#include "coded.cl"
#include "loop.cl"
#include "shares.cl"

// Ends the kernel if this work-item is past the last; otherwise names its row and column.
#define ROW_AND_COLUMN(rows, width)                \
  const uint index = get_global_id(0);             \
  if (index >= (uint)(rows) * (width)) return;     \
  const int row = index / (width), column = index % (width)

KERNEL strided_loop(Loop loop, REGION(a), REGION(b), REGION(out)) {
  loop.at[kLoopA] = ADDRESS(a), loop.at[kLoopB] = ADDRESS(b), loop.at[kLoopOut] = ADDRESS(out);
  if (get_global_id(0) < loop.elements) compute_element(&loop, get_global_id(0));
}

// [outer, length, inner] -> [outer, picks, inner], where `inner` counts runs of `size` bytes.
KERNEL gather(REGION(x), REGION(indices), REGION(out), int outer, int length, int picks, int inner, int size) {
  ROW_AND_COLUMN(outer * picks, inner);
  const int picked = clamp(AT(const int, indices)[row % picks], 0, length - 1);
  copy_element(size, AT(const void, x), (ulong)(row / picks * length + picked) * inner + column, AT(void, out), index);
}

// The table is packed as a plain Linear's weight.
KERNEL embed(REGION(table), int table_type, int coding, int table_rows, REGION(ids), REGION(last_tokens), int slots,
             float scale, REGION(out), int out_type, int rows, int width) {
  ROW_AND_COLUMN(rows, width);
  int id = AT(const int, ids)[row];
  if (id < 0 && -1 - id < slots) id = AT(const int, last_tokens)[-1 - id];
  const ulong at = tiled_index(stored_row(clamp(id, 0, table_rows - 1)), column, width);
  const float value = coding == 0 ? load1(table_type, AT(const void, table), at)
                                  : decode_element(coding, AT(const uchar, table), at);
  store1(out_type, AT(void, out), index, value * scale);
}

KERNEL overlay_rows(REGION(x), int x_type, REGION(table), int table_type, REGION(picks), REGION(out), int out_type,
                    int adds, int rows, int width) {
  ROW_AND_COLUMN(rows, width);
  const int picked = AT(const int, picks)[row];
  float value = load1(x_type, AT(const void, x), index);
  if (picked >= 0) {
    const float laid = load1(table_type, AT(const void, table), (ulong)picked * width + column);
    value = adds ? value + laid : laid;
  }
  store1(out_type, AT(void, out), index, value);
}

KERNEL write_rows(REGION(x), int x_type, REGION(table), int table_type, REGION(picks), int rows, int width) {
  ROW_AND_COLUMN(rows, width);
  const ulong at = (ulong)AT(const int, picks)[row] * width + column;
  store1(table_type, AT(void, table), at, load1(x_type, AT(const void, x), index));
}

KERNEL cache_write(REGION(x), int x_type, REGION(slots), REGION(layer), int cache_type, int part, int kv_heads,
                   int head_size, int rows) {
  ROW_AND_COLUMN(rows, kv_heads * head_size);
  const int slot = AT(const int, slots)[row];
  const ulong at = cache_index(slot, part, column / head_size, column % head_size, kv_heads, head_size);
  store_cached1(cache_type, AT(void, layer), at, load1(x_type, AT(const void, x), index));
}

// If there are long frequencies, they follow the others.
KERNEL rope_tables(REGION(positions), REGION(is_long), int has_long, REGION(frequencies), REGION(axes), float amplitude,
                   REGION(cosines), REGION(sines), int rows, int pairs) {
  ROW_AND_COLUMN(rows, pairs);
  const float position = AT(const int, positions)[AT(const int, axes)[column] * rows + row];
  const float angle =
      position * AT(const float, frequencies)[has_long && AT(const int, is_long)[row] ? pairs + column : column];
  AT(float, cosines)[index] = amplitude * cos(angle);
  AT(float, sines)[index] = amplitude * sin(angle);
}

// x is [outer, shared, inner, head_size], and the tables are [outer, 1, inner, table_width].
KERNEL rope(REGION(x), int x_type, REGION(cosines), REGION(sines), int table_type, REGION(out), int out_type,
            int pairing, int rotated_width, int table_width, int outer, int shared, int inner, int head_size) {
  ROW_AND_COLUMN(outer * shared * inner, head_size);
  float value = load1(x_type, AT(const void, x), index);
  if (column < rotated_width) {
    const int apart = pairing == kInterleaved ? 1 : rotated_width / 2;
    const bool is_second = column / apart % 2;
    const int pair = pairing == kInterleaved ? column / 2 : column % apart;
    const ulong at = (ulong)(row / (shared * inner) * inner + row % inner) * table_width +
                     (table_width == rotated_width ? column : pair);
    const float partner = load1(x_type, AT(const void, x), is_second ? index - apart : index + apart);
    value = value * load1(table_type, AT(const void, cosines), at) +
            (is_second ? partner : -partner) * load1(table_type, AT(const void, sines), at);
  }
  store1(out_type, AT(void, out), index, value);
}
