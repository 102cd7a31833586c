// Sums across the TEAM work-items that run a phase: a whole work-group, or part of the persistent kernel's.
// `cells` has one float for each of them.

#ifndef TEAM
#define TEAM GROUP
#define TEAM_SYNC() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#endif

INLINE float team_sum(float value, local float* cells) {
  const int thread = get_local_id(0);
#if TIER == TIER_PORTABLE
  const int step = 16;
  cells[thread] = value;
  TEAM_SYNC();
  if (thread % step == 0) {
    for (int i = 1; i < step; i++) value += cells[thread + i];
    cells[thread] = value;
  }
#else
  const int step = 32;
  UNROLL for (int lanes = 16; lanes > 0; lanes /= 2) value += shuffle_xor(value, lanes);
  cells[thread] = value;
#endif
  TEAM_SYNC();
  float sum = 0;
  UNROLL for (int i = 0; i < TEAM; i += step) sum += cells[i];
  TEAM_SYNC();
  return sum;
}

// The sum over this work-item's run of `lanes` adjacent ones, a power of two up to 32.
INLINE float sum_over_lanes(float value, int lanes, local float* cells) {
#if TIER == TIER_PORTABLE
  cells[get_local_id(0)] = value;
  TEAM_SYNC();
  value = 0;
  for (int i = 0; i < lanes; i++) value += cells[(get_local_id(0) & -lanes) + i];
  TEAM_SYNC();
#else
  UNROLL for (int apart = 16; apart > 0; apart /= 2) {
    if (apart < lanes) value += shuffle_xor(value, apart);
  }
#endif
  return value;
}
