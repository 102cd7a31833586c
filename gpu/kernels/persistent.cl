// A chain of links in one launch, with one work-group on each unit and barriers across them. A work-group has:
// - A team of eight warps, which computes each link in turn (persistent_product.cl, _attention.cl and _links.cl).
// - A warp that runs the barriers, and keeps the team's next link in local memory.
// - Two warps that fill the ring (persistent_feeds.cl). Weights and old keys and values depend on nothing, so one
//   streams them for the whole chain, and memory stays busy while the team waits. Only experts' weights make it wait,
//   for their list of tiles. The other adds each block's rows of x once they exist.
//
// They keep in step by these alone:
// - Each stage of the ring has three barriers in local memory. The streaming warp asks for a stage's weights once it is
//   `empty`, and they complete its `weights` barrier. The feeding warp's rows complete `full`. The team waits for both,
//   and each of its warps then arrives at `empty`. All three pass every stage, so all walk the links in the same order.
// - At a phase's end the team arrives at TEAM_DONE and waits at ALL_DONE. In between, the serving warp meets the other
//   work-groups (grid_barrier.cl), which publishes the team's writes. A product that is not in place has two phases.
// - Progress::passed then counts the link. The feeding warp waits for it before reading x, and both wait for a Sort's.
//   The serving warp in turn waits for `streamed` and `fed` after experts, before anything can overwrite their tiles.
// - The link after next replaces this one in local memory as soon as ALL_DONE has passed.
#include "persistent_feeds.cl"
#include "persistent_links.cl"

typedef struct {
  uint4 operands[OPERAND_STAGES * OPERAND_STAGE_BYTES / 16];
  uint4 weights[STAGES * WEIGHT_BYTES / 16];
  TeamMemory team;
  LinkCopy current[2];
  ulong barriers[3 * STAGES];
  Progress progress;
} Memory;

INLINE void copy_link(global const Link* from, local LinkCopy* to) {
  UNROLL for (int i = 0; i < LINK_WORDS; i += 32) {
    const int word = i + lane_index();
    if (word < LINK_WORDS) ((local ulong*)to)[word] = ((global const ulong*)from)[word];
  }
}

// The small vectors that a link will want come from main memory, so they are asked for one link early.
INLINE void prefetch_vector(ulong address, int length) {
  const int at = (lane_index() * get_num_groups(0) + get_group_id(0)) * 32;
  if (address != 0 && at < length) prefetch_line((global float*)address + at);
}

INLINE void prefetch_vectors(local const Link* link) {
  if (link->kind == kMultiplyLink || link->kind == kSumLink) {
    local const Epilogue* e = link->kind == kSumLink ? &link->as.sum.epilogue : &link->as.multiply.epilogue;
    prefetch_vector(e->at[kBias], 2 * e->pairs);
    prefetch_vector(e->at[kHeadGain], 2 * e->pairs);
    prefetch_vector(e->at[kNextGain], e->sections[0].width);
  } else if (link->kind == kPrepareLink || link->kind == kDispatchLink) {
    prefetch_vector(link->as.prepare.at[kPrepareGain], link->as.prepare.width);
    prefetch_vector(link->as.prepare.at[kPrepareNextGain], link->as.prepare.width);
  }
}

INLINE void read_clock(global ulong* clock, int nth) {
  ulong now;
  asm volatile("mov.u64 %0, %%clock64;" : "=l"(now));
  if (get_group_id(0) == 0) clock[nth] = now;
}

INLINE void serve_team(global const Link* links, int count, local LinkCopy* current, local Progress* progress,
                       global uint* arrivals, global ulong* clock) {
  int meetings = 0, parts = 0;
  if (lane_index() == 0 && clock != 0) read_clock(clock, 0);
  NO_UNROLL for (int i = 0; i < count; i++) {
    local const Link* link = (local const Link*)(current + i % 2);
    local const Product* product = &link->as.multiply.product;
    const bool multiplies = link->kind == kMultiplyLink, keeps_rows = link->keeps_rows;
    if (i + 1 < count) {
      copy_link(links + i + 1, current + (i + 1) % 2);
      sync_warp();
      prefetch_vectors((local const Link*)(current + (i + 1) % 2));
    }
    if (multiplies && has_experts(product->shares)) {
      // A later Sort must not change the list of tiles before they have read it.
      await_progress(&progress->streamed, i + 1);
      await_progress(&progress->fed, i + 1);
    }
    NO_UNROLL for (int left = multiplies && !product->in_place ? 2 : 1; left > 0; left--) {
      sync_warp();
      sync_team(TEAM_DONE, TEAM + 32);
      if (lane_index() == 0) {
        if (!(left == 1 && keeps_rows) && !meet_other_groups(arrivals, ++meetings, MOST_TRIES)) give_up();
        if (left == 1) progress->passed = i + 1;
      }
      sync_warp();
      sync_team(ALL_DONE, TEAM + 32);
      if (lane_index() == 0 && clock != 0) read_clock(clock, ++parts);
    }
  }
}

INLINE void work(int count, local const LinkCopy* current, Rings rings, global uint* signals,
                 local TeamMemory* memory) {
  NO_UNROLL for (int i = 0; i < count; i++) {
    local const Link* link = (local const Link*)(current + i % 2);
    const int kind = uniform(link->kind);
    if (kind == kMultiplyLink) {
      compute_factors(&link->as.multiply, memory->product.factors);
      multiply(&link->as.multiply, &rings, signals, i + 1, memory);
      if (!uniform(link->as.multiply.product.in_place)) finish_rows(link, false, memory);
    } else if (kind == kAttendLink) {
      attend(link->as.attend, &rings, memory);
    } else if (kind == kPrepareLink || kind == kDispatchLink) {
      prepare(link, memory);
    } else if (kind == kRouteLink) {
      route(link->as.route, memory);
    } else if (kind == kSortLink) {
      sort(link->as.sort, memory);
    } else if (EXPERTS && kind == kSumLink) {
      finish_rows(link, true, memory);
    } else if (LOOPS && kind == kLoopLink) {
      run_loop(&link->as.loop);
    } else if (DELTA && kind == kDeltaLink) {
      run_delta(&link->as.delta, memory);
    }
    leave_phase();
    await_other_groups();
  }
}

KERNEL run_chain(REGION(links), int count, REGION(counters), REGION(clock), int is_timed) {
  local Memory memory __attribute__((aligned(1024)));
  EXIT_UNTIL_RETARGETED();
  if (SHARED(&memory) % 1024 != 0) give_up();
  global const Link* links = AT(const Link, links);
  const int warp = warp_index();
  if (warp == 0) copy_link(links, memory.current);
  if (get_local_id(0) == 0) memory.progress.passed = memory.progress.streamed = memory.progress.fed = 0;
  if (get_local_id(0) < STAGES) init_barrier(SHARED(memory.barriers + 2 * STAGES + get_local_id(0)), 1);
  const Rings rings = {open_ring(memory.weights, memory.barriers, STAGES, WEIGHT_BYTES, 1, TEAM / 32), 0};
  if (warp >= TEAM / 32) {
    SHRINK_REGISTERS(56);
    local Progress* progress = &memory.progress;
    if (warp == TEAM / 32) {
      if (lane_index() == 0) stream_links(links, count, rings.weights, progress);
    } else if (warp == TEAM / 32 + 1) {
      serve_team(links, count, memory.current, progress, AT(uint, counters), is_timed ? AT(ulong, clock) : 0);
    } else if (warp == TEAM / 32 + 2) {
      if (lane_index() == 0) feed_links(links, count, rings, progress);
    }
  } else {
    GROW_REGISTERS(224);
    work(count, memory.current, rings, AT(uint, counters) + kFirstGroupSignal, &memory.team);
  }
}
