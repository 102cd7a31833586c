// The two ends of a DeferredNorm (arguments.h). The operand is bf16, whose range needs no normalising.
#include "epilogue.cl"

INLINE Quad load_next_gain(ARGUMENTS const Epilogue* e, Target target) {
  global const void* from = (global const void*)e->at[kNextGain];
  const int width = e->norm.begins ? target.section.width : 0;
  const Quad gain = {load_columns(false, F32, from, 0, target.a, width),
                     load_columns(false, F32, from, 0, target.b, width)};
  return gain;
}

// Returns the sum of the squares.
INLINE float store_next_operand(ARGUMENTS const Epilogue* e, int row, Target target, Quad values, Quad gain) {
  global void* to = (global void*)e->at[kNextOperand];
  store_columns(false, true, BF16, to, row, target.a, target.section.width, values.a * gain.a);
  store_columns(false, true, BF16, to, row, target.b, target.section.width, values.b * gain.b);
  const float4 squares = values.a * values.a + values.b * values.b;
  return (squares.x + squares.y) + (squares.z + squares.w);
}

INLINE void store_squares(ARGUMENTS const Epilogue* e, int row, int part, float squares) {
  ((global float*)e->at[kSquares])[row * kMostSquares + part] = squares;
}

// Four parts from `first`, as they lie; add_squares ignores those past the last.
INLINE float4 load_squares(ARGUMENTS const Epilogue* e, int row, int first) {
  return first < e->norm.parts ? load_floats(e->at[kSquares], row * kMostSquares + first) : (float4)0.0f;
}

INLINE float add_squares(ARGUMENTS const Epilogue* e, float4 parts, int first) {
  parts = select((float4)0.0f, parts, first + (int4)(0, 1, 2, 3) < e->norm.parts);
  return (parts.x + parts.y) + (parts.z + parts.w);
}

INLINE float norm_factor(ARGUMENTS const Epilogue* e, float squares) {
  return e->norm.parts > 0 ? rsqrt(native_divide(squares, (float)e->norm.width) + e->norm.epsilon) : 1.0f;
}
