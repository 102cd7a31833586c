// A barrier across work-groups, which must all be resident. `arrivals` starts at zero and only grows.

// These two publish the work-group's writes so far.
INLINE void publish_count(global uint* counter, uint count) {
  asm volatile("st.release.gpu.global.u32 [%0], %1;" :: "l"(counter), "r"(count) : "memory");
}

INLINE void count_up(global uint* counter) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" :: "l"(counter) : "memory");
}

// False if it ran out of tries.
INLINE bool await_count(global const uint* counter, uint count, int most_tries) {
  NO_UNROLL for (int tries = 0; tries < most_tries; tries++) {
    uint seen;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
    if (seen >= count) return true;
  }
  return false;
}

// One work-item of each group calls it, for the nth time.
INLINE bool meet_other_groups(global uint* arrivals, uint nth, int most_tries) {
  count_up(arrivals);
  return await_count(arrivals, nth * get_num_groups(0), most_tries);
}
