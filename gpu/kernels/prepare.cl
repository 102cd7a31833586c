// Normalises, scales and rounds one row, with a team of TEAM work-items.
#include "rows.cl"

#ifndef TEAM
#define TEAM GROUP
#define TEAM_SYNC() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define ARGUMENTS private
#endif

// `cells` has one float for each of the team.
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

// Each work-item has this many loads in flight.
#ifndef BATCH
#define BATCH 4
#endif

// The columns' distance from `mean`, and zero past the row's end.
INLINE float4 load_centred(ARGUMENTS const Prepare* p, int row, int column, float mean) {
  const float4 x = load_columns(p->width % 4 != 0, p->from_type, (global const void*)p->at[kPrepareFrom],
                                (ulong)row * p->width, column, p->width);
  return select((float4)0.0f, x - mean, column + (int4)(0, 1, 2, 3) < p->width);
}

// The row's mean, or its mean squared distance from `mean`.
INLINE float row_moment(ARGUMENTS const Prepare* p, int row, bool squared, float mean, local float* cells) {
  float4 sum = 0.0f;
  for (int first = 4 * get_local_id(0); first < p->width; first += 4 * TEAM * BATCH) {
    float4 x[BATCH];
    UNROLL for (int i = 0; i < BATCH; i++) x[i] = load_centred(p, row, first + 4 * TEAM * i, mean);
    UNROLL for (int i = 0; i < BATCH; i++) sum += squared ? x[i] * x[i] : x[i];
  }
  return team_sum(sum.x + sum.y + sum.z + sum.w, cells) / p->width;
}

// Vectors are padded with zeros, so they are never ragged.
INLINE void load_gains(ARGUMENTS const Prepare* p, int first, float4 gains[BATCH]) {
  global const void* from = (global const void*)p->at[kPrepareGain];
  UNROLL for (int i = 0; i < BATCH; i++) {
    gains[i] = p->norm == kNoNorm ? (float4)1.0f : load_columns(false, F32, from, 0, first + 4 * TEAM * i, p->width);
  }
}

INLINE void prepare_row(ARGUMENTS const Prepare* p, int row, local float* cells) {
  const int width = p->width;
  float4 gains[BATCH];
  load_gains(p, 4 * get_local_id(0), gains);  // these come from main memory while the row is summed

  float mean = 0, factor = 1;
  if (p->norm == kLayerNorm) mean = row_moment(p, row, false, 0.0f, cells);
  if (p->norm != kNoNorm) factor = rsqrt(row_moment(p, row, true, mean, cells) + p->epsilon);

  for (int first = 4 * get_local_id(0); first < width + TILE_COLUMNS; first += 4 * TEAM * BATCH) {
    float4 x[BATCH];
    UNROLL for (int i = 0; i < BATCH; i++) {
      const int column = first + 4 * TEAM * i;
      x[i] = load_centred(p, row, column, mean) * factor * gains[i];
      if (p->has_shift) x[i] += load_columns(false, F32, (global const void*)p->at[kPrepareShift], 0, column, width);
    }
    load_gains(p, first + 4 * TEAM * BATCH, gains);
    UNROLL for (int i = 0; i < BATCH; i++) {
      if (p->scale != 1) x[i] /= p->scale;
      store_columns(width % 4 != 0, p->tiled, p->to_type, (global void*)p->at[kPrepareTo], row, first + 4 * TEAM * i,
                    width, x[i]);
    }
  }
}
