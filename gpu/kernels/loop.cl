// One element of a Loop (arguments.h).
#include "activation.cl"

INLINE float load_number(int type, global const void* from, ulong index) {
  if (type == U8) return ((global const uchar*)from)[index];
  return type == I32 ? ((global const int*)from)[index] : load1(type, from, index);
}

INLINE void copy_element(int size, global const void* from, ulong from_index, global void* to, ulong to_index) {
  if (size == 16) {
    ((global uint4*)to)[to_index] = ((global const uint4*)from)[from_index];
  } else if (size == 4) {
    ((global uint*)to)[to_index] = ((global const uint*)from)[from_index];
  } else if (size == 2) {
    ((global ushort*)to)[to_index] = ((global const ushort*)from)[from_index];
  } else {
    ((global uchar*)to)[to_index] = ((global const uchar*)from)[from_index];
  }
}

INLINE void compute_element(const Loop* loop, uint index) {
  global const void *a = (global const void*)loop->at[kLoopA], *b = (global const void*)loop->at[kLoopB];
  global void* out = (global void*)loop->at[kLoopOut];
  ulong a_at = loop->a.offset, b_at = loop->b.offset, out_at = loop->out.offset;
  UNROLL for (int axis = kLoopRank - 1; axis >= 0; axis--) {
    if (loop->sizes[axis] == 1) continue;
    const uint i = index % loop->sizes[axis];
    index /= loop->sizes[axis];
    a_at += i * loop->a.strides[axis];
    b_at += i * loop->b.strides[axis];
    out_at += i * loop->out.strides[axis];
  }
  if (loop->function == kCopy) {
    copy_element(size_of(loop->a.type), a, a_at, out, out_at);
    return;
  }
  float x = load_number(loop->a.type, a, a_at);
  if (loop->function == kAdd) x += load_number(loop->b.type, b, b_at);
  if (loop->function == kMultiply) x *= load_number(loop->b.type, b, b_at);
  if (loop->function == kNegate) x = -x;
  if (loop->function == kActivate) x = activate(loop->activation, (float4)x).x;
  if (loop->function == kClamp) x = within_bounds((float4)x, loop->low, loop->high).x;
  store1(loop->out.type, out, out_at, x);
}
