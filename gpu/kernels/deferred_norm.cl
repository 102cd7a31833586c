// The two ends of a DeferredNorm (arguments.h). The operand is bf16, whose range needs no normalising.
#include "epilogue.cl"

INLINE Quad load_next_gain(const Epilogue* e, Target target) {
  global const void* from = (global const void*)e->at[kNextGain];
  const int width = HAS_RESIDUAL && e->norm.begins ? target.section.width : 0;
  const Quad gain = {load_columns(false, F32, from, 0, target.a.column, width),
                     load_columns(false, F32, from, 0, target.b.column, width)};
  return gain;
}

// Returns the sum of the squares.
INLINE float store_next_operand(const Epilogue* e, int row, Target target, Quad values, Quad gain) {
  global void* to = (global void*)e->at[kNextOperand];
  store_columns(false, true, BF16, to, row, target.a.column, target.section.width, values.a * gain.a);
  store_columns(false, true, BF16, to, row, target.b.column, target.section.width, values.b * gain.b);
  return squares_of(values);
}

INLINE void store_squares(const Epilogue* e, int row, int part, float squares) {
  ((global float*)e->at[kSquares])[row * kMostSquares + part] = squares;
}

// Four parts from `first`, as they lie; add_squares ignores those past the last.
INLINE float4 load_squares(const Epilogue* e, int row, int first) {
  return first < e->norm.parts ? load_floats(e->at[kSquares], row * kMostSquares + first) : (float4)0.0f;
}

INLINE float add_squares(const Epilogue* e, float4 parts, int first) {
  parts = select((float4)0.0f, parts, first + (int4)(0, 1, 2, 3) < e->norm.parts);
  return (parts.x + parts.y) + (parts.z + parts.w);
}

INLINE float norm_factor(const Epilogue* e, float squares) {
  return e->norm.parts > 0 ? rsqrt(native_divide(squares, (float)e->norm.width) + e->norm.epsilon) : 1.0f;
}

INLINE float deferred_factor(const Epilogue* e, int row) {
  if (e->norm.parts == 0) return 1;
  float4 parts[kMostSquares / 4];
  UNROLL for (int i = 0; i < kMostSquares / 4; i++) parts[i] = load_squares(e, row, 4 * i);
  float squares = 0;
  UNROLL for (int i = 0; i < kMostSquares / 4; i++) squares += add_squares(e, parts[i], 4 * i);
  return norm_factor(e, squares);
}
