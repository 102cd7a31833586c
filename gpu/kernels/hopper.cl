// The instructions of sm_90, one function each, and the ring of stages in local memory that they are used for.
// The host uncovers those after "//@" once it has changed the target to sm_90a.
#include "ptx.cl"

// The first build exists only to yield PTX. With this at its start, the assembler has nothing to do in it.
#define EXIT_UNTIL_RETARGETED() asm volatile("exit; //@@")

// No wait is endless: a lost signal ends the launch with an error instead of hanging the card.
#define MOST_TRIES (1 << 22)
INLINE void give_up(void) { asm volatile("trap;"); }

INLINE void init_barrier(uint barrier, uint arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(barrier), "r"(arrivals) : "memory");
}

INLINE void arrive_at(uint barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(barrier) : "memory");
}

// Arrives once this work-item's copy_async calls so far are done.
INLINE void arrive_after_copies(uint barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" :: "r"(barrier) : "memory");
}

// Arrives, and makes the barrier wait for this many bytes of bulk copies too.
INLINE void expect_bytes(uint barrier, uint bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(barrier), "r"(bytes) : "memory");
}

INLINE void await_barrier(uint barrier, uint parity) {
  NO_UNROLL for (int tries = 0; tries < MOST_TRIES; tries++) {
    uint done;
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2, 1000; selp.u32 %0, 1, 0, p; }"
                 : "=r"(done) : "r"(barrier), "r"(parity) : "memory");
    if (done) return;
  }
  give_up();
}

// Addresses and sizes are multiples of 16.
INLINE void copy_bulk(uint to, global const void* from, uint bytes, uint barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :: "r"(to), "l"(from), "r"(bytes), "r"(barrier) : "memory");
}

// The same for data that is read once, and so should be the first to leave the cache.
INLINE void stream_bulk(uint to, global const void* from, uint bytes, uint barrier) {
  asm volatile("{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0; "
               "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
               "[%0], [%1], %2, [%3], policy; }"
               :: "r"(to), "l"(from), "r"(bytes), "r"(barrier) : "memory");
}

INLINE void prefetch_bulk(global const void* from, uint bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(from), "r"(bytes) : "memory");
}

// Lets the cache drop these 128 bytes without writing them to main memory.
INLINE void discard_line(global const void* line) {
  asm volatile("discard.global.L2 [%0], 128;" :: "l"(line) : "memory");
}

INLINE void sync_warp(void) { asm volatile("bar.warp.sync -1;" ::: "memory"); }

// These order ordinary accesses with those of bulk copies and wgmma: in local memory, and in global.
INLINE void fence_async(void) { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
INLINE void fence_async_global(void) { asm volatile("fence.proxy.async.global;" ::: "memory"); }

INLINE void wgmma_fence(void) { asm volatile("//@wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void wgmma_commit(void) { asm volatile("//@wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Four warps together give up registers, or take those given up. The kernel needs KernelSpec::max_registers.
#define SHRINK_REGISTERS(count) asm volatile("//@setmaxnreg.dec.sync.aligned.u32 " #count ";" ::: "memory")
#define GROW_REGISTERS(count) asm volatile("//@setmaxnreg.inc.sync.aligned.u32 " #count ";" ::: "memory")

// One side's place in a ring. Each stage has a barrier that says it is full, and one that says it is empty.
typedef struct {
  uint memory;
  uint barriers;
  int stages;
  int stage_bytes;
  int stage;
  uint lap;
} Ring;

// `memory` is aligned to 1,024 bytes, or has that many to spare. The whole work-group calls this.
INLINE Ring open_ring(local void* memory, local ulong* barriers, int stages, int stage_bytes, int fillers,
                      int readers) {
  const Ring ring = {(SHARED(memory) + 1023) & ~1023u, SHARED(barriers), stages, stage_bytes, 0, 0};
  if (get_local_id(0) < stages) {
    init_barrier(ring.barriers + 16 * get_local_id(0), fillers);
    init_barrier(ring.barriers + 16 * get_local_id(0) + 8, readers);
    fence_async();
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  return ring;
}

INLINE uint stage_memory(const Ring* ring) { return ring->memory + ring->stage * ring->stage_bytes; }
INLINE uint full_barrier(const Ring* ring) { return ring->barriers + 16 * ring->stage; }
INLINE uint empty_barrier(const Ring* ring) { return full_barrier(ring) + 8; }
INLINE void await_full(const Ring* ring) { await_barrier(full_barrier(ring), ring->lap); }
INLINE void await_empty(const Ring* ring) { await_barrier(empty_barrier(ring), ring->lap ^ 1); }

INLINE void advance(Ring* ring) {
  if (++ring->stage < ring->stages) return;
  ring->stage = 0;
  ring->lap ^= 1;
}
