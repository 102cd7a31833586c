// Where a layer's keys and values lie: [page][KV head][keys, values][token / 8][channel / 8][8 tokens][8 channels].
//
// A block of 8 by 8 is what ldmatrix and wgmma read, so a plain copy of a page is a tensor-core operand at any head
// size, and a product's epilogue writes each block as one line of memory. gpu/cache_layout.h has the host's side.

#define PAGE_TOKENS ((int)kTokensInPage)

// The place of an element within a run of whole 8-token groups, `width` being a multiple of 8.
INLINE int block_index(int token, int channel, int width) {
  return (token & ~7) * width + (channel & ~7) * 8 + (token & 7) * 8 + (channel & 7);
}

// An element's index from the start of its layer. `part` is 0 for keys and 1 for values. The 8 channels from a
// multiple of 8 are adjacent.
INLINE ulong cache_index(int slot, int part, int kv_head, int channel, int kv_heads, int head_size) {
  const int width = (head_size + 7) & ~7;
  const uint tile = ((uint)slot / PAGE_TOKENS * kv_heads + kv_head) * 2 + part;
  return (ulong)tile * (uint)(PAGE_TOKENS * width) + block_index((uint)slot % PAGE_TOKENS, channel, width);
}
