// The two warps of persistent.cl that fill the ring. Each reads the list of links for itself, ahead of the team.
#include "persistent_attention.cl"
#include "persistent_product.cl"

INLINE void await_progress(local const volatile int* count, int least) {
  NO_UNROLL for (int tries = 0; *count < least; tries++) {
    if (tries == 16 * MOST_TRIES) give_up();
  }
}

typedef struct {
  Ring ring;
  Ring oldest;  // in flight
  int in_flight;
  local Progress* progress;
} Stream;

// Stages that a unit asks for at once, tuned on an H100, where one keeps memory about half busy and two nearly so.
// Memory answers in turn, so every copy in flight delays the few loads that barriers and epilogues wait for. Until the
// team reaches a link, its stages therefore come one at a time. Experts' come by twos, since they start late, and so do
// codes for the fewest rows.
#define MOST_IN_FLIGHT 4
#define EARLY_IN_FLIGHT(are_experts) ((are_experts) || (CODE_BITS != 0 && WGMMA_WIDTH <= 8) ? 2 : 1)

// Waits until the ring's next stage may be asked for, on behalf of link `link`.
INLINE void open_stage(Stream* s, int link, int early_in_flight, int bytes) {
  NO_UNROLL while (s->in_flight >= min(s->progress->passed < link ? early_in_flight : MOST_IN_FLIGHT, STAGES)) {
    await_weights(&s->oldest);
    advance(&s->oldest);
    s->in_flight--;
  }
  await_empty(&s->ring);
  expect_bytes(weights_barrier(&s->ring), bytes);
  s->in_flight++;
}

INLINE void stream_weights(Stream* s, int link, Product product) {
  const Shares shares = at_own_width(product.shares);
  global const ExpertTile* tiles = (global const ExpertTile*)product.at[kProductExpertTiles];
  const int block_bytes = holds_codes(product.is_coded) ? BLOCK_BYTES : PLAIN_BYTES;
  const int stage_blocks = holds_codes(product.is_coded) ? STAGE_BLOCKS : 1;
  if (has_experts(shares)) await_progress(&s->progress->passed, product.sorted_by);
  NO_UNROLL for (Walk walk = begin_walk(shares, tiles); has_segment(shares, &walk);) {
    const Segment segment = take_segment(shares, tiles, &walk);
    global const uchar* from = (global const uchar*)product.at[kProductWeights] +
                               (ulong)(segment.weight_tile * shares.depth + segment.begin) * block_bytes;
    NO_UNROLL for (int left = segment.end - segment.begin; left > 0; left -= stage_blocks) {
      const int bytes = min(left, stage_blocks) * block_bytes;
      open_stage(s, link, EARLY_IN_FLIGHT(has_experts(shares)), bytes);
      stream_bulk(stage_memory(&s->ring), from, bytes, weights_barrier(&s->ring));
      from += bytes;
      advance(&s->ring);
    }
  }
  if (EXPERTS) s->progress->streamed = link + 1;
}

// Tiles and pages are looked up before they are needed, since under this load a look-up takes as long as a stage.
INLINE void stream_pages(Stream* s, int link, Attend attend) {
#if STREAMS_PAGES
  const Attention a = attention_of(attend);
  AttentionTile ahead = a.tiles[tile_of(&a, min((int)get_group_id(0), a.items - 1))];
  NO_UNROLL for (int item = get_group_id(0); item < a.items; item += get_num_groups(0)) {
    global const int* pages = a.pages + ahead.first_page + (uint)ahead.first_key / PAGE_TOKENS;
    int left = settled_pages(&ahead);
    // The page that the team will load first.
    int unsettled = ahead.end_settled < ahead.end_key ? pages[left] : -1;
    ahead = a.tiles[tile_of(&a, min(item + (int)get_num_groups(0), a.items - 1))];
    NO_UNROLL for (; left > 0; left -= STAGE_PAGES, pages += STAGE_PAGES) {
      int own[TEAM_WARPS];
      UNROLL for (int i = 0; i < STAGE_PAGES; i++) own[i] = pages[min(i, left - 1)];
      open_stage(s, link, EARLY_IN_FLIGHT(false), min(left, STAGE_PAGES) * PAGE_BYTES);
      UNROLL for (int i = 0; i < STAGE_PAGES; i++) {
        if (i >= left) continue;
        stream_bulk(stage_memory(&s->ring) + i * PAGE_BYTES, cached_page(&a, own[i], kv_head_of(&a, item)), PAGE_BYTES,
                    weights_barrier(&s->ring));
      }
      advance(&s->ring);
      if (unsettled >= 0) prefetch_bulk(cached_page(&a, unsettled, kv_head_of(&a, item)), PAGE_BYTES);
      unsettled = -1;
    }
  }
#endif
}

INLINE void prefetch_states(global const Delta* link) {
#if DELTA
  Delta delta;
  UNROLL for (int i = 0; i < sizeof delta / 4; i++) ((Word*)&delta)[i] = ((global const Word*)link)[i];
  if (delta.phase == kDeltaRecur) prefetch_first_states(&delta);
#endif
}

INLINE void stream_links(global const Link* links, int count, Ring ring, local Progress* progress) {
  Stream s = {ring, ring, 0, progress};
  NO_UNROLL for (int i = 0; i < count; i++) {
    // Both are read before the kind is known, to wait only once.
    const Product product = links[i].as.multiply.product;
    const Attend attend = links[i].as.attend;
    const int kind = links[i].kind;
    if (kind == kMultiplyLink) stream_weights(&s, i, product);
    if (kind == kAttendLink && STAGE_PAGES > 0) stream_pages(&s, i, attend);
    if (DELTA && kind == kDeltaLink) prefetch_states(&links[i].as.delta);
  }
}

typedef struct {
  Rings rings;
  Ring behind;  // by OPERAND_STAGES: an operand's place is free once the stage that had it is
  local Progress* progress;
} Feed;

INLINE void await_place(const Feed* f) { await_barrier(empty_barrier(&f->behind), f->behind.lap); }

INLINE void advance_feed(Feed* f) {
  advance(&f->behind);
  advance_both(&f->rings);
}

// All that comes before a link's first copy is worked out while the link before it still runs.
INLINE void feed_operand(Feed* f, int link, Product product) {
  const Shares shares = at_own_width(product.shares);
  global const ExpertTile* tiles = (global const ExpertTile*)product.at[kProductExpertTiles];
  const int stage_blocks = holds_codes(product.is_coded) ? STAGE_BLOCKS : 1;
  if (has_experts(shares)) await_progress(&f->progress->passed, product.sorted_by);
  bool exists = false;
  NO_UNROLL for (Walk walk = begin_walk(shares, tiles); has_segment(shares, &walk);) {
    const Segment segment = take_segment(shares, tiles, &walk);
    global const ushort* rows =
        (global const ushort*)product.at[kProductOperand] + operand_index(shares, segment.first_row);
    const int bytes = segment.rows * ROW_BYTES;
    NO_UNROLL for (int block = segment.begin; block < segment.end; block += stage_blocks) {
      const int blocks = min(segment.end - block, stage_blocks);
      const uint full = full_barrier(&f->rings.weights);
      await_place(f);
      expect_bytes(full, blocks * bytes);
      if (!exists) {
        await_progress(&f->progress->passed, link);
        fence_async_global();
        exists = true;
      }
      UNROLL for (int i = 0; i < STAGE_BLOCKS; i++) {
        if (i >= blocks) continue;
        copy_bulk(operand_memory(&f->rings) + i * OPERAND_BYTES, rows + (block + i) * TILE_ELEMENTS, bytes, full);
      }
      advance_feed(f);
    }
  }
  if (EXPERTS) f->progress->fed = link + 1;
}

// Stages of pages have no operand, but the rings must stay in step.
INLINE void pass_pages(Feed* f, Attend attend) {
#if STREAMS_PAGES
  const Attention a = attention_of(attend);
  AttentionTile ahead = a.tiles[tile_of(&a, min((int)get_group_id(0), a.items - 1))];
  NO_UNROLL for (int item = get_group_id(0); item < a.items; item += get_num_groups(0)) {
    int left = settled_pages(&ahead);
    ahead = a.tiles[tile_of(&a, min(item + (int)get_num_groups(0), a.items - 1))];
    NO_UNROLL for (; left > 0; left -= STAGE_PAGES) {
      await_place(f);
      arrive_at(full_barrier(&f->rings.weights));
      advance_feed(f);
    }
  }
#endif
}

INLINE void feed_links(global const Link* links, int count, Rings rings, local Progress* progress) {
  Feed f = {rings, rings.weights, progress};
  f.behind.stage = STAGES - OPERAND_STAGES;
  f.behind.lap = 1;
  NO_UNROLL for (int i = 0; i < count; i++) {
    const Product product = links[i].as.multiply.product;
    const Attend attend = links[i].as.attend;
    const int kind = links[i].kind;
    if (kind == kMultiplyLink) feed_operand(&f, i, product);
    if (kind == kAttendLink && STAGE_PAGES > 0) pass_pages(&f, attend);
  }
}
