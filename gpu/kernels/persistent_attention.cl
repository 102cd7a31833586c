// Decode attention in persistent.cl. With MMA_ATTENTION, settled pages depend on nothing in this step, so they come
// through the ring as weights do: ahead of the barrier before them, and with no gap between items. The team loads the
// others itself. With PORTABLE_ATTENTION it loads them all, and layers may differ in their heads.
#include "persistent_rings.cl"

#if MMA_ATTENTION || PORTABLE_ATTENTION
#ifndef KV_HEADS
#define KV_HEADS link.kv_heads
#define HEAD_GROUP link.group
#endif

INLINE Attention attention_of(Attend link) {
  const Attention attention = {(global const void*)link.at[kQueries],
                               (global const void*)link.at[kLayer],
                               (global const void*)link.at[kLayer],
                               (global const int*)link.at[kPages],
                               (global const AttentionTile*)link.at[kTiles],
                               (global void*)link.at[kAttended],
                               (global float*)link.at[kSplits],
                               (global uint*)link.at[kCounters],
                               KV_HEADS,
                               HEAD_GROUP,
                               link.items,
                               link.scale,
                               0,
                               link.head_size,
                               (global const float*)link.at[kSinks],
                               (global const void*)link.at[kGate]};
  return attention;
}
#endif

#if STREAMS_PAGES
INLINE int settled_pages(const AttentionTile* tile) {
  return STAGE_PAGES > 0 ? (uint)(tile->end_settled - tile->first_key) / PAGE_TOKENS : 0;
}

// As load_keys and load_values, from local memory. Chunks past the last meet queries of zero, so any numbers will do.
INLINE void read_page(uint page, DecodeLane* lane) {
  const int index = lane_index(), key = index % 8 / 2 + index % 2 * 4;
  UNROLL for (int eight = 0; eight < 2; ++eight) {
    UNROLL for (int quad = 0; quad < KEY_QUADS; ++quad) {
      const int chunk = 4 * quad + 3 < CHUNKS ? 4 * quad + index / 8 : min(4 * quad + index / 8, CHUNKS - 1);
      lane->keys[eight][quad] = load_blocks(page + 2 * (8 * eight * WIDTH + chunk * CHUNK_STRIDE + key * 8));
    }
  }
  UNROLL for (int i = 0; i < 4; ++i) {
    UNROLL for (int run = 0; run < VALUE_RUNS; ++run) {
      const int chunk = 8 * run + 7 < CHUNKS ? 8 * run + index / 4 : min(8 * run + index / 4, CHUNKS - 1);
      const int at = i / 2 * 8 * WIDTH + chunk * CHUNK_STRIDE + (index % 4 + i % 2 * 4) * 8;
      lane->values[i][run] = load_local_4(page + 2 * (VALUE_OFFSET + at));
    }
  }
}

// Every warp passes every stage. They take pages in turn, from the last warp down, since the first have loaded some.
INLINE void attend_to_settled(const Attention* a, const AttentionTile* tile, Rings* rings, local const uint4* q,
                              DecodeLane* lane) {
  const int pages = uniform(settled_pages(tile));
  const int start = HAS_WINDOW ? start_of_keys(a, tile, lane_row(tile)) - tile->first_key : 0;
  const Ring* ring = &rings->weights;
  NO_UNROLL for (int first = 0, own = TEAM_WARPS - 1 - warp_index(); first < pages; first += STAGE_PAGES) {
    await_stage(ring);
    const uint empty = empty_barrier(ring), page = stage_memory(ring) + (own - first) * PAGE_BYTES;
    advance_both(rings);
    if (own >= min(first + STAGE_PAGES, pages)) {
      sync_warp();
      if (lane_index() == 0) arrive_at(empty);
      continue;
    }
    read_page(page, lane);
    sync_warp();
    if (lane_index() == 0) arrive_at(empty);
    add_page(score_page(q, lane) * scale_of(a, tile), start - own * PAGE_TOKENS, PAGE_TOKENS, lane);
    own += TEAM_WARPS;
  }
}
#endif

INLINE void attend(Attend link, Rings* rings, local TeamMemory* memory) {
#if MMA_ATTENTION && BATCH_INVARIANT
  const Attention a = attention_of(link);
  NO_UNROLL for (int item = get_group_id(0); item < a.items; item += get_num_groups(0)) {
    attend_to_spans(&a, item, &memory->attention);
  }
#elif MMA_ATTENTION
  const Attention a = attention_of(link);
  local DecodeShared* shared = &memory->attention;
  NO_UNROLL for (int item = get_group_id(0); item < a.items; item += get_num_groups(0)) {
    const AttentionTile tile = a.tiles[tile_of(&a, item)];
    DecodeLane lane;
    attend_to_pages(&a, &tile, item, shared, &lane);
#if STREAMS_PAGES
    attend_to_settled(&a, &tile, rings, own_queries(shared), &lane);
#endif
    end_item(&a, tile, item, shared, &lane);
    TEAM_SYNC();
  }
#elif PORTABLE_ATTENTION
  const Attention a = attention_of(link);
  NO_UNROLL for (int item = get_group_id(0); item < a.items; item += get_num_groups(0)) {
    if (link.merges) {
      merge_split(&a, item);
    } else {
      attend_to_tile(&a, item, &memory->attention);
      TEAM_SYNC();
    }
  }
#endif
}
