// A warp's product of two matrices of TYPE in local memory: 16 rows by 32 columns of sums, as the four fragments of
// ptx.cl. Its portable twin gives each work-item the same sums, so that its callers can be tested on any device.
#if TIER != TIER_PORTABLE
#include "ptx.cl"
#endif

// Rows start at multiples of 16 bytes.
typedef struct {
  local const ushort* at;
  int stride;
  bool is_transposed;
} LocalMatrix;

// The place of a work-item's ith sum.
INLINE int row_of_sum(int i) { return get_local_id(0) % 32 / 4 + i / 2 % 2 * 8; }
INLINE int column_of_sum(int i) { return i / 4 * 8 + get_local_id(0) % 4 * 2 + i % 2; }

#if TIER == TIER_PORTABLE
INLINE float element_of(LocalMatrix m, int row, int column) {
  return unpack2(TYPE, m.at[m.is_transposed ? column * m.stride + row : row * m.stride + column]).x;
}

INLINE void add_product(float sums[16], LocalMatrix a, LocalMatrix b, int depth) {
  NO_UNROLL for (int i = 0; i < 16; i++) {
    NO_UNROLL for (int k = 0; k < depth; k++) {
      sums[i] += element_of(a, row_of_sum(i), k) * element_of(b, k, column_of_sum(i));
    }
  }
}
#else
// 16 by 16 elements, as blocks that go down and then across. Those of a right operand are held transposed.
INLINE uint4 load_square(LocalMatrix m, int row, int column, bool is_right) {
  row += lane_index() / 8 % 2 * 8, column += lane_index() / 16 * 8;
  const int first = m.is_transposed ? column * m.stride + row : row * m.stride + column;
  const uint address = SHARED(m.at) + 2 * (first + lane_index() % 8 * m.stride);
  return m.is_transposed == is_right ? load_blocks(address) : load_blocks_transposed(address);
}

INLINE void add_product(float sums[16], LocalMatrix a, LocalMatrix b, int depth) {
  UNROLL for (int k = 0; k < depth; k += 16) {
    const uint4 left = load_square(a, 0, k, false);
    UNROLL for (int column = 0; column < 32; column += 16) {
      const uint4 right = load_square(b, k, column, true);
      mma(TYPE, sums + column / 2, left, right.xy);
      mma(TYPE, sums + column / 2 + 4, left, right.zw);
    }
  }
}
#endif

// Rounds the sums into 16 rows of a matrix, the upper and lower eight each times a factor.
INLINE void store_sums(const float sums[16], float2 factors, local ushort* to, int stride) {
  UNROLL for (int i = 0; i < 16; i += 2) {
    const float factor = i / 2 % 2 ? factors.y : factors.x;
    local ushort* pair = to + row_of_sum(i) * stride + column_of_sum(i);
    *(local uint*)pair = pack2(TYPE, sums[i] * factor, sums[i + 1] * factor);
  }
}
