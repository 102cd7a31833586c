// What the attention kernels for tensor cores share.
#include "attention.cl"
#include "ptx.cl"

INLINE uint query_pair(const Attention* a, ulong index) {
  if (Q_TYPE == PRECISION) return load_word((global const ushort*)a->q + index);
  const float2 pair = Q_TYPE == F32 ? as_float2(load_2_words((global const float*)a->q + index))
                                    : unpack2(Q_TYPE, load_word((global const ushort*)a->q + index));
  return pack2(PRECISION, pair.x, pair.y);
}

INLINE global const ushort* cached_page(const Attention* a, int page, int kv_head) {
  return (global const ushort*)a->keys + CACHED(cache_index(page * PAGE_TOKENS, 0, kv_head, 0, a->kv_heads, HEAD));
}
