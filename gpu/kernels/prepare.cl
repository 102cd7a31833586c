// Normalises, scales and rounds one row, with a team of TEAM work-items.
#include "rows.cl"
#include "team.cl"

// Each work-item has this many loads in flight. A row of up to BATCH_COLUMNS is read only once.
#ifndef BATCH
#define BATCH 4
#endif
#define BATCH_COLUMNS (4 * TEAM * BATCH)

// A work-item's columns of the BATCH_COLUMNS from some first one.
typedef struct {
  float4 at[BATCH];
} Batch;

INLINE int column_in(int first, int i) { return first + 4 * (TEAM * i + get_local_id(0)); }

// Types are told apart once for a batch: a branch between its loads would make each wait for the one before.
INLINE Batch load_batch(bool ragged, int type, ulong address, ulong row_start, int first, int width) {
  global const void* from = (global const void*)address;
  Batch x;
  if (type == F32 && !(MAY_BE_RAGGED && ragged)) {
    UNROLL for (int i = 0; i < BATCH; i++) {
      x.at[i] = load_columns(false, F32, from, row_start, column_in(first, i), width);
    }
  } else {
    UNROLL for (int i = 0; i < BATCH; i++) {
      x.at[i] = load_columns(ragged, type, from, row_start, column_in(first, i), width);
    }
  }
  return x;
}

INLINE void store_batch(bool tiled, int type, ulong address, int row, int first, int width, Batch x) {
  global void* to = (global void*)address;
  if (tiled && type == BF16) {
    UNROLL for (int i = 0; i < BATCH; i++) {
      store_columns(false, true, BF16, to, row, column_in(first, i), width, x.at[i]);
    }
  } else {
    UNROLL for (int i = 0; i < BATCH; i++) {
      store_columns(width % 4 != 0, tiled, type, to, row, column_in(first, i), width, x.at[i]);
    }
  }
}

INLINE Batch load_row(const Prepare* p, int row, int first) {
  return load_batch(p->width % 4 != 0, p->from_type, p->at[kPrepareFrom], (ulong)row * p->width, first, p->width);
}

// Vectors are padded with zeros, so they are never ragged. One that does not exist reads as zeros.
INLINE Batch load_vector(const Prepare* p, int which, bool exists, int first) {
  return load_batch(false, F32, p->at[which], 0, first, exists ? p->width : 0);
}

INLINE bool adds_residual(const Prepare* p) { return POST_NORMS && p->has_residual; }
INLINE bool begins_norm(const Prepare* p) { return POST_NORMS && BEGINS_NORMS && p->begins_norm; }

// All that a batch reads, so that it can be asked for at once.
typedef struct {
  Batch x, gain, residual, next_gain;
} RowLoads;

INLINE RowLoads start_row(const Prepare* p, int row, int first) {
  RowLoads loads = {load_row(p, row, first), load_vector(p, kPrepareGain, p->norm != kNoNorm, first)};
  if (adds_residual(p)) {
    loads.residual = load_batch(p->width % 4 != 0, p->residual_type, p->at[kPrepareResidual], (ulong)row * p->width,
                                first, p->width);
  }
  loads.next_gain = load_vector(p, kPrepareNextGain, begins_norm(p), first);
  return loads;
}

// The columns' distance from `mean`, and zero past the row's end.
INLINE float4 centred(const Prepare* p, float4 x, int column, float mean) {
  return select((float4)0.0f, x - mean, column + (int4)(0, 1, 2, 3) < p->width);
}

// The row's mean, or its mean squared distance from `mean`. `x` is its first batch.
INLINE float row_moment(const Prepare* p, int row, Batch x, bool squared, float mean, local float* cells) {
  float4 sum = 0.0f;
  NO_UNROLL for (int first = 0; first < p->width; first += BATCH_COLUMNS) {
    if (first > 0) x = load_row(p, row, first);
    UNROLL for (int i = 0; i < BATCH; i++) {
      const float4 distance = centred(p, x.at[i], column_in(first, i), mean);
      sum += squared ? distance * distance : distance;
    }
  }
  return team_sum(sum.x + sum.y + sum.z + sum.w, cells) / p->width;
}

// `loads` is start_row() of column 0. The result goes to the same row or, if there are `copies`, to those that
// `targets` lists.
INLINE void prepare_row(const Prepare* p, int row, RowLoads loads, int copies, local const int* targets,
                        local float* cells) {
  float mean = 0, factor = 1;
  if (p->norm == kLayerNorm) mean = row_moment(p, row, loads.x, false, 0.0f, cells);
  if (p->norm != kNoNorm) factor = rsqrt(row_moment(p, row, loads.x, true, mean, cells) + p->epsilon);

  float4 squares = 0.0f;
  NO_UNROLL for (int first = 0; first < p->width; first += BATCH_COLUMNS) {
    if (first > 0) loads = start_row(p, row, first);
    Batch x = loads.x;
    if (p->norm != kNoNorm) {
      UNROLL for (int i = 0; i < BATCH; i++) {
        x.at[i] = centred(p, x.at[i], column_in(first, i), mean) * factor * loads.gain.at[i];
      }
    }
    if (p->has_shift) {
      const Batch shift = load_vector(p, kPrepareShift, true, first);
      UNROLL for (int i = 0; i < BATCH; i++) x.at[i] += shift.at[i];
    }
    UNROLL for (int i = 0; i < BATCH; i++) {
      x.at[i] *= p->multiplier;
      if (adds_residual(p)) x.at[i] = (x.at[i] + loads.residual.at[i]) * p->sum_scale;
    }
    NO_UNROLL for (int copy = 0; copy < max(copies, 1); copy++) {
      store_batch(p->tiled, p->to_type, p->at[kPrepareTo], copies > 0 ? targets[copy] : row, first, p->width, x);
    }
    if (!begins_norm(p)) continue;
    UNROLL for (int i = 0; i < BATCH; i++) {
      squares += x.at[i] * x.at[i];
      x.at[i] *= loads.next_gain.at[i];
    }
    store_batch(true, BF16, p->at[kPrepareNextOperand], row, first, p->width, x);
  }
  if (!begins_norm(p)) return;
  const float total = team_sum((squares.x + squares.y) + (squares.z + squares.w), cells);
  if (get_local_id(0) == 0) ((global float*)p->at[kPrepareSquares])[row * kMostSquares] = total;
}
