// A chain of Linears and decode attention in one launch, with one work-group on each unit and barriers across them.
//
// Weights depend on nothing, so one warp streams them through the ring for the whole chain and takes no part in the
// barriers: memory stays busy while the rest wait. A second warp adds each block's rows of x once they exist, and runs
// the barriers. The team of eight warps does the rest.
#include "persistent_links.cl"

#define STAGE_BYTES (WEIGHT_BYTES + STAGE_BLOCKS * OPERAND_BYTES)
#define STAGES ((LOCAL_BYTES - 2560 - (int)sizeof(TeamMemory)) / STAGE_BYTES)

// The numbers of the barriers between the team and the second warp.
#define TEAM_DONE 2
#define ALL_DONE 3
INLINE void pass_barrier(int id) { asm volatile("bar.arrive %0, %1;" :: "r"(id), "r"(TEAM + 32) : "memory"); }

// Walks this work-group's blocks of weights, link after link.
typedef struct {
  global const uchar* block;
  int link;
  int unit;  // the next segment's, or -1 for the link's first
  int left;  // in this segment
} Cursor;

INLINE int stage_weight_bytes(const Cursor* at) { return min(at->left, STAGE_BLOCKS) * BLOCK_BYTES; }

INLINE bool next_block(global const Link* links, int count, Cursor* at) {
  at->block += WEIGHT_BYTES;
  at->left -= STAGE_BLOCKS;
  if (at->left > 0) return true;
  NO_UNROLL for (; at->link < count; at->link++, at->unit = -1) {
    const Product product = links[at->link].product;
    if (at->unit < 0) at->unit = first_unit(product.shares);
    if (at->unit >= end_unit(product.shares)) continue;
    const Segment segment = segment_at(product.shares, at->unit);
    at->left = segment.end - segment.begin;
    at->unit += at->left;
    at->block = (global const uchar*)product.at[kProductWeights] +
                (ulong)(segment.weight_tile * product.shares.depth + segment.begin) * BLOCK_BYTES;
    return true;
  }
  return false;
}

// The second-level cache extends the ring by PREFETCHED blocks.
INLINE void stream_weights(global const Link* links, int count, Ring ring) {
  Cursor copying = {0, 0, -1, 0}, ahead = copying;
  NO_UNROLL for (int i = 0; i < PREFETCHED && next_block(links, count, &ahead); i++) {}
  NO_UNROLL while (next_block(links, count, &copying)) {
    await_empty(&ring);
    expect_bytes(full_barrier(&ring), stage_weight_bytes(&copying));
    stream_bulk(stage_memory(&ring), copying.block, stage_weight_bytes(&copying), full_barrier(&ring));
    advance(&ring);
    if (PREFETCHED > 0 && next_block(links, count, &ahead)) prefetch_bulk(ahead.block, stage_weight_bytes(&ahead));
  }
}

INLINE void feed_operand(local const Product* product, Ring* ring) {
  const Shares shares = product->shares;
  if (FENCE) fence_async_global();
  for (int unit = first_unit(shares); unit < end_unit(shares);) {
    const Segment segment = segment_at(shares, unit);
    unit += segment.end - segment.begin;
    global const ushort* rows = (global const ushort*)product->at[kProductOperand] + operand_index(shares, segment.first_row);
    const int bytes = min(WGMMA_WIDTH, shares.end_row - segment.first_row) * ROW_BYTES;
    NO_UNROLL for (int block = segment.begin; block < segment.end; block += STAGE_BLOCKS) {
      const int count = min(segment.end - block, STAGE_BLOCKS);
      await_empty(ring);
      expect_bytes(full_barrier(ring), count * bytes);
      UNROLL for (int i = 0; i < STAGE_BLOCKS; i++) {
        if (i >= count) continue;
        copy_bulk(stage_memory(ring) + WEIGHT_BYTES + i * OPERAND_BYTES, rows + (block + i) * TILE_ELEMENTS, bytes,
                  full_barrier(ring));
      }
      advance(ring);
    }
  }
}

INLINE void copy_link(global const Link* from, local Link* to) {
  UNROLL for (int i = 0; i < sizeof(Link) / 8; i += 32) {
    const int word = i + lane_index();
    if (word < sizeof(Link) / 8) ((local ulong*)to)[word] = ((global const ulong*)from)[word];
  }
}

// The small vectors that the epilogue will want come from main memory, behind a long queue of weights.
INLINE void prefetch_vectors(local const Epilogue* e) {
  const int at = (lane_index() * get_num_groups(0) + get_group_id(0)) * 32;
  if (e->has_bias && at < 2 * e->pairs) prefetch_line((global float*)e->at[kBias] + at);
  if (e->norm.begins && at < e->sections[0].width) prefetch_line((global float*)e->at[kNextGain] + at);
}

INLINE void run_barrier(global uint* arrivals, global ulong* clock, int nth) {
  sync_warp();
  sync_team(TEAM_DONE, TEAM + 32);
  if (lane_index() == 0 && !meet_other_groups(arrivals, nth, MOST_TRIES)) give_up();
  sync_warp();
  sync_team(ALL_DONE, TEAM + 32);
  if (lane_index() == 0 && clock != 0) read_clock(clock, nth);
}

INLINE void await_other_groups(void) {
  pass_barrier(TEAM_DONE);
  sync_team(ALL_DONE, TEAM + 32);
}

INLINE void serve_team(global const Link* links, int count, local Link* current, Ring ring, global uint* arrivals,
                       global ulong* clock) {
  int barriers = 0;
  if (lane_index() == 0 && clock != 0) read_clock(clock, 0);
  NO_UNROLL for (int i = 0; i < count; i++) {
    local const Link* link = current + i % 2;
    if (link->product.shares.units > 0) {
      prefetch_vectors(&link->epilogue);
      if (lane_index() == 0) feed_operand(&link->product, &ring);
    }
    sync_warp();
    if (i + 1 < count) copy_link(links + i + 1, current + (i + 1) % 2);
    if (link->product.shares.units > 0 && !finishes_in_place(link->product.shares)) run_barrier(arrivals, clock, ++barriers);
    run_barrier(arrivals, clock, ++barriers);
  }
}

INLINE void work(int count, local const Link* current, Ring ring, global uint* signals, local TeamMemory* memory, global ulong* clock) {
  STAMP(0);
  NO_UNROLL for (int i = 0; i < count; i++) {
    local const Link* link = current + i % 2;
    if (uniform(link->product.shares.units) > 0) {
      compute_factors(link, memory->factors);
      if (FINE && uniform(first_unit(link->product.shares) < link->product.shares.units)) await_full(&ring);
      STAMP(5 * i + 1);
      multiply(link, &ring, signals, i + 1, memory);
      STAMP(5 * i + 2);
      if (!uniform(finishes_in_place(link->product.shares))) {
        await_other_groups();
        STAMP(5 * i + 3);
        finish_partials(link, memory);
      } else { STAMP(5 * i + 3); }
    } else if (uniform(link->attend.items) > 0) {
      STAMP(5 * i + 1); STAMP(5 * i + 2); STAMP(5 * i + 3);
      attend(&link->attend, memory);
    } else {
      STAMP(5 * i + 1); STAMP(5 * i + 2); STAMP(5 * i + 3);
      prepare(&link->prepare, memory);
    }
    STAMP(5 * i + 4);
    await_other_groups();
    STAMP(5 * i + 5);
  }
}

KERNEL run_chain(REGION(links), int count, REGION(arrivals), REGION(clock), int is_timed) {
  local uint4 stages[(STAGES * STAGE_BYTES + 1024) / 16];
  local ulong barriers[2 * STAGES];
  local Link current[2];
  local TeamMemory memory;
  const int warp = warp_index();
  if (warp == 0) copy_link(AT(const Link, links), current);
  const Ring ring = open_ring(stages, barriers, STAGES, STAGE_BYTES, 2, TEAM / 32);
  if (warp >= TEAM / 32) {
    SHRINK_REGISTERS(56);
    if (warp == TEAM / 32) {
      if (lane_index() == 0) stream_weights(AT(const Link, links), count, ring);
    } else if (warp == TEAM / 32 + 1) {
      serve_team(AT(const Link, links), count, current, ring, AT(uint, arrivals), is_timed && !FINE ? AT(ulong, clock) : 0);
    }
  } else {
    GROW_REGISTERS(224);
    work(count, current, ring, AT(uint, arrivals) + kFirstGroupSignal, &memory, is_timed ? AT(ulong, clock) : 0);
  }
}
