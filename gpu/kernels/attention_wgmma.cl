// Flash attention by wgmma, for tiles of 128 rows. Work-groups are resident and take tiles in turn.
//
// Four warps copy keys and values into a ring, running ahead into the next tile. Two teams, a warpgroup each, have 64
// rows apiece, and take turns at the tensor cores: one starts one block's scores together with the sums of the block
// before, and weighs those scores while the sums, and then the other team's products, are under way.
//
// With heads of 512 a tile has 64 rows. Both teams work out their scores, and each sums half of the channels.
#include "attention_products.cl"

#define TEAMS 2
#define QUERY_BYTES (8 * EIGHT_ROWS_BYTES / HALVES)
#define TILE_HEIGHT (64 * TEAMS / HALVES)
#define STAGE_BYTES (KEYS / 8 * EIGHT_ROWS_BYTES)
#define PAGE_BYTES (2 * EIGHT_ROWS_BYTES)
#define STAGES 4  // keys, values, keys, values; each has its own copying warp

typedef struct {
  uint4 stages[STAGES * STAGE_BYTES / 16];
  uint4 queries[TEAMS * QUERY_BYTES / 16];
  ulong full[STAGES], empty[STAGES];
} Shared;

// Stages are used in turn, and `turn` counts those before.
INLINE uint stage_at(uint base, uint turn) { return base + turn % STAGES * STAGE_BYTES; }
INLINE uint full_at(uint base, uint turn) { return base + STAGES * STAGE_BYTES + TEAMS * QUERY_BYTES + turn % STAGES * 8; }
INLINE uint empty_at(uint base, uint turn) { return full_at(base, turn) + 8 * STAGES; }
INLINE uint parity_of(uint turn) { return turn / STAGES % 2; }

// Items are longest first, so dealing them there and back gives all work-groups about the same work.
INLINE int item_in_round(int round) {
  const int groups = get_num_groups(0), group = get_group_id(0);
  return round * groups + (round % 2 ? groups - 1 - group : group);
}

// Dense keys and values are first laid out as pages in scratch, since the copy engine cannot reorder them.
INLINE global ushort* packed_key(const Attention* a, const AttentionTile* tile, int kv_head, int key) {
  const int slot = tile->first_page * PAGE_TOKENS + key - tile->first_key;
  return (global ushort*)a->partials + cache_index(slot, 0, kv_head, 0, a->kv_heads, DEPTH);
}

INLINE global const ushort* page_at(const Attention* a, const AttentionTile* tile, int kv_head, int key, bool values) {
  if (!PAGED) return packed_key(a, tile, kv_head, key) + values * PAGE_TOKENS * DEPTH;
  return (global const ushort*)a->keys + CACHED(key_index(a, tile, kv_head, key) + values * VALUE_OFFSET);
}

// Whole pages go by the copy engine, one for each lane, unless they must be widened.
INLINE void fill_stage(const Attention* a, const AttentionTile* tile, int kv_head, int first, uint base, uint turn) {
  const int lane = lane_index(), count = min(tile->end_key - first, KEYS), whole = READS_FP8 ? 0 : count / PAGE_TOKENS;
  const int last = (count - 1) / PAGE_TOKENS;
  global const ushort* own = page_at(a, tile, kv_head, first + min(lane, last) * PAGE_TOKENS, turn % 2);
  const uint stage = stage_at(base, turn), full = full_at(base, turn);
  await_barrier(empty_at(base, turn), parity_of(turn) ^ 1);
  if (whole < KEYS / PAGE_TOKENS) {
    NO_UNROLL for (int page = whole; page <= last; ++page) {
      const uint2 from = (uint2)(shuffle_from((ulong)own, page), shuffle_from((ulong)own >> 32, page));
      copy_page(stage + page * PAGE_BYTES, (global const ushort*)as_ulong(from), count - page * PAGE_TOKENS, 0, 1);
    }
    // Scores past the last key are replaced, but values there are multiplied by 0.
    NO_UNROLL for (int at = (last + 1) * PAGE_BYTES; turn % 2 && at < STAGE_BYTES; at += 512) {
      store_local(stage + at + 16 * lane, 0);
    }
    await_copies();
    publish_local();
  }
  if (lane < whole) {
    expect_bytes(full, PAGE_BYTES);
    copy_bulk(stage + lane * PAGE_BYTES, own, PAGE_BYTES, full);
  } else {
    arrive_at(full);
  }
}

INLINE void feed_stage(const Attention* a, uint base, uint stage) {
  uint turn = stage % 2;
  NO_UNROLL for (int round = 0, item; (item = item_in_round(round)) < a->items; ++round) {
    const AttentionTile tile = a->tiles[tile_of(a, item)];
    NO_UNROLL for (int first = tile.first_key; first < tile.end_key; first += KEYS, turn += 2) {
      if (turn % STAGES == stage) fill_stage(a, &tile, kv_head_of(a, item), first, base, turn);
    }
  }
}

INLINE uint take_stage(uint base, uint turn) {
  await_barrier(full_at(base, turn), parity_of(turn));
  return stage_at(base, turn);
}

// One lane of each warp arrives. A branch here would hide from the assembler that the loops around are uniform.
INLINE void free_stage(uint base, uint turn) {
  asm volatile("{ .reg .pred p; elect.sync _|p, -1; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }"
               :: "r"(empty_at(base, turn)) : "memory");
}

// Two lanes to a row, for the team's own channels.
INLINE void fetch_queries(const Attention* a, int item, uint queries) {
  if (item >= a->items) return;
  const AttentionTile tile = a->tiles[tile_of(a, item)];
  const int thread = fresh_thread_index(), odd = thread % 2, channel = FIRST_CHANNEL + 8 * odd;
  const int row = min(tile.first_row + thread / 2 % TILE_HEIGHT, tile.end_row - 1);
  const ulong start = query_index(a, kv_head_of(a, item), row) + channel;
  queries += 2 * block_index(thread / 2 % 64, channel, DEPTH);
  UNROLL for (int first = 0; first < OWN_DEPTH / 16; first += VALUE_WIDTH / 16) {
    uint4 chunks[VALUE_WIDTH / 16];
    UNROLL for (int i = 0; i < VALUE_WIDTH / 16; ++i) {
      chunks[i] = load_operand(Q_TYPE, a->q, start + 16 * (first + i), HEAD == DEPTH | 2 * i + odd < CHUNKS);
    }
    UNROLL for (int i = 0; i < VALUE_WIDTH / 16; ++i) store_local(queries + 2 * BLOCK_BYTES * (first + i), chunks[i]);
  }
  publish_local();
}

// Barriers 1 and 2 are for those who share queries, and at 3 and 4 each waits for its turn.
INLINE void sync_queries(int team) { sync_team(HALVES == 2 ? 1 : 1 + team, 128 * HALVES); }
INLINE void await_turn(int team) { sync_team(3 + team, 256); }
INLINE void pass_turn(int team) { asm volatile("bar.arrive %0, 256;" :: "r"(4 - team) : "memory"); }

// A team's place in the work-group, and the next stage it reads.
typedef struct {
  int index;
  uint queries, base, turn;
} Team;

INLINE uint last_values(const Team* team) {
  return stage_at(team->base, team->turn - 1) + (HALVES == 2 ? team->index * OWN_DEPTH / 8 * BLOCK_BYTES : 0);
}

// Adds the values of `weights`, unless this is the first block, and replaces them with the next block's.
INLINE void attend_to_block(float scale, int first, bool is_first, Team* team, Rows* rows, uint4 weights[KEYS / 16]) {
  float scores[KEYS / 2];
  const uint keys = take_stage(team->base, team->turn);
  await_turn(team->index);
  start_scores(team->queries, keys, scores);
  if (!is_first) start_values(weights, last_values(team), rows->sums);
  pass_turn(team->index);
  if (is_first) {
    AWAIT_PRODUCTS(0);
  } else {
    AWAIT_PRODUCTS(1);
  }
  hold_scores(scores);
  free_stage(team->base, team->turn);
  const float2 rescale = weigh_block(scores, first, scale, rows);
  hold_scores(scores);
  // This wait's loop also keeps the assembler from moving the next wait above the softmax.
  take_stage(team->base, team->turn + 1);
  if (!is_first) {
    AWAIT_PRODUCTS(0);
    hold_sums(rows->sums);
    hold_scores(scores);
    free_stage(team->base, team->turn - 1);
    rescale_rows(rescale, rows);
  }
  pack_weights(scores, weights);
  team->turn += 2;
}

INLINE void attend_to_tiles(const Attention* a, int index, uint base) {
  Team team = {index, base + STAGES * STAGE_BYTES + (HALVES == 2 ? 0 : index * QUERY_BYTES), base, 0};
  fetch_queries(a, item_in_round(0), team.queries);
  if (index == 1) pass_turn(index);
  NO_UNROLL for (int round = 0, item; (item = item_in_round(round)) < a->items; ++round) {
    const AttentionTile tile = a->tiles[tile_of(a, item)];
    const int first_row = tile.first_row + get_local_id(0) / 32 * 16 % TILE_HEIGHT;
    // Through shuffles, as the assembler overlaps products only in loops that it knows a warp takes as one.
    const int first_key = shuffle_from(tile.first_key, 0), end_key = shuffle_from(tile.end_key, 0);
    Rows rows;
    begin_rows(a, &tile, first_row, &rows);
    sync_queries(index);
    uint4 weights[KEYS / 16];
    attend_to_block(scale_of(a, &tile), first_key, true, &team, &rows, weights);
    NO_UNROLL for (int first = first_key + KEYS; first < end_key; first += KEYS) {
      attend_to_block(scale_of(a, &tile), first, false, &team, &rows, weights);
    }
    start_values(weights, last_values(&team), rows.sums);
    if (HALVES == 2) sync_queries(index);
    fetch_queries(a, item_in_round(round + 1), team.queries);
    AWAIT_PRODUCTS(0);
    hold_sums(rows.sums);
    free_stage(base, team.turn - 1);
    store_rows(a, &tile, kv_head_of(a, item), first_row, &rows);
  }
}

KERNEL attend_by_wgmma(ATTENTION_PARAMETERS) {
  local Shared shared __attribute__((aligned(128)));
  EXIT_UNTIL_RETARGETED();
  const Attention a = ATTENTION_ARGUMENTS;
  const uint base = SHARED(&shared);
  if (get_local_id(0) < STAGES) {
    init_barrier(full_at(base, get_local_id(0)), 32);
    init_barrier(empty_at(base, get_local_id(0)), 4 * TEAMS);
    publish_local();
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  const int warp = warp_index();
  if (warp / 4 == TEAMS) {
    if (DEPTH > 128) SHRINK_REGISTERS(40);
    if (DEPTH <= 128) SHRINK_REGISTERS(56);
    feed_stage(&a, base, warp % 4);
  } else {
    if (DEPTH > 128) GROW_REGISTERS(232);
    if (DEPTH <= 128) GROW_REGISTERS(224);
    attend_to_tiles(&a, warp / 4, base);
  }
}

#if !PAGED
// A work-group lays out the keys and values of its tile's own rows.
KERNEL pack_pages(ATTENTION_PARAMETERS) {
  const Attention a = ATTENTION_ARGUMENTS;
  const AttentionTile tile = a.tiles[tile_of(&a, get_group_id(0))];
  const int kv_head = kv_head_of(&a, get_group_id(0)), odd = get_local_id(0) % 2;
  const int key = tile.first_row + get_local_id(0) / 2;
  if (key >= tile.end_row) return;
  const ulong from = key_index(&a, &tile, kv_head, key) + 8 * odd;
  uint4 keys_read[DEPTH / 16], values_read[DEPTH / 16];
  UNROLL for (int i = 0; i < DEPTH / 16; ++i) {
    const bool valid = HEAD == DEPTH | 2 * i + odd < CHUNKS;
    keys_read[i] = load_operand(KEY_TYPE, a.keys, from + 16 * i, valid);
    values_read[i] = load_operand(VALUE_TYPE, a.values, from + 16 * i, valid);
  }
  global uint4* to = (global uint4*)packed_key(&a, &tile, kv_head, key) + 8 * odd;
  UNROLL for (int i = 0; i < DEPTH / 16; ++i) to[16 * i] = keys_read[i], to[16 * i + 2 * DEPTH] = values_read[i];
}
#endif
