// A chain of Linears and decode attention in one launch, with one work-group on each unit and barriers across them.
//
// Weights depend on nothing, so one warp streams them through the ring for the whole chain and takes no part in the
// barriers: memory stays busy while the rest wait. A second warp adds each block's rows of x once they exist, and runs
// the barriers. The team of eight warps does the rest.
#include "persistent_links.cl"

#define STAGE_BYTES (WEIGHT_BYTES + STAGE_BLOCKS * OPERAND_BYTES)
// The driver declares a variable of its own first, so aligning the ring costs 1,024 bytes.
#define STAGES ((LOCAL_BYTES - 1024 - (int)sizeof(TeamMemory) - 2 * (int)sizeof(Link)) / (STAGE_BYTES + 24))

typedef struct {
  uint4 stages[STAGES * STAGE_BYTES / 16];
  TeamMemory team;
  Link current[2];
  ulong barriers[3 * STAGES];
} Memory;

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
    const Product product = links[at->link].as.multiply.product;
    if (links[at->link].kind != kMultiplyLink) continue;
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

// A barrier's traffic waits behind the copies that its unit has already asked for. With a whole ring of them
// outstanding, it would end only once the ring was full and memory idle. So the first lap of a link, which is asked for
// during the barriers before it, keeps fewer in flight than the rest.
INLINE void stream_weights(global const Link* links, int count, Ring ring, int early_in_flight, int most_in_flight) {
  Cursor copying = {0, 0, -1, 0};
  Ring oldest = ring;
  NO_UNROLL for (int link = 0, asked = 0, in_flight = 0; next_block(links, count, &copying); asked++, in_flight++) {
    if (link != copying.link) link = copying.link, asked = 0;
    const int limit = min(asked < STAGES ? early_in_flight : most_in_flight, STAGES);
    NO_UNROLL for (; in_flight >= limit; in_flight--) {
      await_weights(&oldest);
      advance(&oldest);
    }
    await_empty(&ring);
    expect_bytes(weights_barrier(&ring), stage_weight_bytes(&copying));
    stream_bulk(stage_memory(&ring), copying.block, stage_weight_bytes(&copying), weights_barrier(&ring));
    advance(&ring);
  }
}

INLINE void feed_operand(local const Product* product, Ring* ring) {
  const Shares shares = product->shares;
  fence_async_global();
  for (int unit = first_unit(shares); unit < end_unit(shares);) {
    const Segment segment = segment_at(shares, unit);
    unit += segment.end - segment.begin;
    global const ushort* rows =
        (global const ushort*)product->at[kProductOperand] + operand_index(shares, segment.first_row);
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

// The small vectors that the epilogue will want come from main memory.
INLINE void prefetch_vectors(local const Epilogue* e) {
  const int at = (lane_index() * get_num_groups(0) + get_group_id(0)) * 32;
  if (e->has_bias && at < 2 * e->pairs) prefetch_line((global float*)e->at[kBias] + at);
  if (e->norm.begins && at < e->sections[0].width) prefetch_line((global float*)e->at[kNextGain] + at);
}

INLINE void read_clock(global ulong* clock, int nth) {
  ulong now;
  asm volatile("mov.u64 %0, %%clock64;" : "=l"(now));
  if (get_group_id(0) == 0) clock[nth] = now;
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
    local const Multiply* multiply = &link->as.multiply;
    if (link->kind == kMultiplyLink) {
      prefetch_vectors(&multiply->epilogue);
      if (lane_index() == 0) feed_operand(&multiply->product, &ring);
    }
    sync_warp();
    if (i + 1 < count) copy_link(links + i + 1, current + (i + 1) % 2);
    const bool has_finish = link->kind == kMultiplyLink && !finishes_in_place(multiply->product.shares);
    NO_UNROLL for (int left = 1 + has_finish; left > 0; left--) run_barrier(arrivals, clock, ++barriers);
  }
}

INLINE void work(int count, local const Link* current, Ring ring, global uint* signals, local TeamMemory* memory) {
  NO_UNROLL for (int i = 0; i < count; i++) {
    local const Link* link = current + i % 2;
    const int kind = uniform(link->kind);
    if (kind == kMultiplyLink) {
      compute_factors(&link->as.multiply, memory->product.factors);
      multiply(&link->as.multiply, &ring, signals, i + 1, memory);
      if (!uniform(finishes_in_place(link->as.multiply.product.shares))) {
        await_other_groups();
        finish_partials(&link->as.multiply, memory);
      }
    } else if (kind == kAttendLink) {
      attend(&link->as.attend, memory);
    } else {
      prepare(&link->as.prepare, memory);
    }
    await_other_groups();
  }
}

KERNEL run_chain(REGION(links), int count, REGION(counters), REGION(clock), int is_timed, int early_in_flight,
                 int most_in_flight) {
  local Memory memory __attribute__((aligned(1024)));
  EXIT_UNTIL_RETARGETED();
  if (SHARED(&memory) % 1024 != 0) give_up();
  global const Link* links = AT(const Link, links);
  const int warp = warp_index();
  if (warp == 0) copy_link(links, memory.current);
  if (get_local_id(0) < STAGES) init_barrier(SHARED(memory.barriers + 2 * STAGES + get_local_id(0)), 1);
  const Ring ring = open_ring(memory.stages, memory.barriers, STAGES, STAGE_BYTES, 1, TEAM / 32);
  if (warp >= TEAM / 32) {
    SHRINK_REGISTERS(56);
    if (warp == TEAM / 32) {
      if (lane_index() == 0) stream_weights(links, count, ring, early_in_flight, most_in_flight);
    } else if (warp == TEAM / 32 + 1) {
      serve_team(links, count, memory.current, ring, AT(uint, counters), is_timed ? AT(ulong, clock) : 0);
    }
  } else {
    GROW_REGISTERS(224);
    work(count, memory.current, ring, AT(uint, counters) + kFirstGroupSignal, &memory.team);
  }
}
