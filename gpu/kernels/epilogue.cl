// What follows a product: bias, activation, RoPE, residual, and the store or cache write. Every tier ends here.
#include "activation.cl"
#include "cache_layout.cl"
#include "rows.cl"

// Four adjacent pairs of one row.
typedef struct {
  float4 a;
  float4 b;
} Quad;

// The section that a quad belongs to, and the columns there of its two halves.
typedef struct {
  Section section;
  global void* to;
  int a;
  int b;
} Target;

// Where a pair's first half lies among the packed rows; the second is 16 further.
INLINE int packed_position(int pair) { return pair + (pair & ~15); }

INLINE Target target_of(ARGUMENTS const Epilogue* e, int pair) {
  Target target = {e->sections[0], (global void*)e->at[kFirstOutput], 0, 0};
  UNROLL for (int i = 1; i < kMaxSections; i++) {
    const Target later = {e->sections[i], (global void*)e->at[kFirstOutput + i], 0, 0};
    if (i < e->section_count && pair >= later.section.first_pair) target = later;
  }
  const uint within = pair - target.section.first_pair;
  target.a = e->gated ? within : within + within / e->span * e->span;
  target.b = target.a + e->span;
  return target;
}

INLINE Quad rotate_halves(ARGUMENTS const Epilogue* e, int row, int column, Quad quad) {
  const int channel = (uint)column % e->head_size;
  if (channel >= e->rotated_width) return quad;
  const uint at = row * (e->rotated_width / 2) + channel;
  const float4 c = load4(F32, (global const void*)e->at[kCos], at), s = load4(F32, (global const void*)e->at[kSin], at);
  const Quad turned = {quad.a * c - quad.b * s, quad.b * c + quad.a * s};
  return turned;
}

INLINE float4 rotate_neighbours(ARGUMENTS const Epilogue* e, int row, int column, float4 x) {
  const int channel = (uint)column % e->head_size;
  if (channel >= e->rotated_width) return x;
  const uint at = (row * e->rotated_width + channel) / 4;
  const float2 c = ((global const float2*)e->at[kCos])[at], s = ((global const float2*)e->at[kSin])[at];
  return x * c.xxyy + (float4)(-x.y, x.x, -x.w, x.z) * s.xxyy;
}

INLINE Quad load_bias(ARGUMENTS const Epilogue* e, int pair) {
  Quad bias = {(float4)0.0f, (float4)0.0f};
  if (!e->has_bias) return bias;
  bias.a = load4(F32, (global const void*)e->at[kBias], packed_position(pair));
  bias.b = load4(F32, (global const void*)e->at[kBias], packed_position(pair) + 16);
  return bias;
}

INLINE Quad load_residual(ARGUMENTS const Epilogue* e, int row, Target target) {
  Quad residual = {(float4)0.0f, (float4)0.0f};
  if (!e->has_residual) return residual;
  global const void* from = (global const void*)e->at[kResidual];
  const int width = target.section.width;
  residual.a = load_columns(e->ragged, e->residual_type, from, (ulong)row * width, target.a, width);
  if (!e->gated) residual.b = load_columns(e->ragged, e->residual_type, from, (ulong)row * width, target.b, width);
  return residual;
}

// From sums that include the bias to the values to store. It writes nothing, so a caller can overlap many.
INLINE Quad finish_quad(ARGUMENTS const Epilogue* e, int row, Target target, Quad quad, Quad residual) {
  if (e->half_precision) {
    quad.a = round4_to(F16, quad.a);
    quad.b = round4_to(F16, quad.b);
  }
  quad.a = activate(e->activation, quad.a * e->scale);
  quad.b *= e->scale;
  if (e->gated) {
    quad.a *= quad.b;
  } else {
    quad.b = activate(e->activation, quad.b);
  }
  if (e->rope == kRotateHalf && target.section.rotated) quad = rotate_halves(e, row, target.a, quad);
  if (e->rope == kInterleaved && target.section.rotated) {
    quad.a = rotate_neighbours(e, row, target.a, quad.a);
    quad.b = rotate_neighbours(e, row, target.b, quad.b);
  }
  if (e->has_residual) {
    quad.a += residual.a;
    quad.b += residual.b;
  }
  return quad;
}

INLINE int load_slot(ARGUMENTS const Epilogue* e, int row) {
  return e->kv_heads > 0 ? ((global const int*)e->at[kSlots])[row] : 0;
}

INLINE ulong cached_column(ARGUMENTS const Epilogue* e, int slot, int part, uint column) {
  return cache_index(slot, part, column / e->kv_head_size, column % e->kv_head_size, e->kv_heads, e->kv_head_size);
}

INLINE void store_half(ARGUMENTS const Epilogue* e, int row, int slot, Target target, int column, float4 values) {
  const Section section = target.section;
  if (e->kv_heads == 0 || section.cache_part == kNotCached) {
    store_columns(e->ragged, e->tiled, section.type, target.to, row, column, section.width, values);
  } else if (e->ragged) {
    NO_UNROLL for (int i = 0; i < min(4, section.width - column); i++) {
      store1(section.type, target.to, cached_column(e, slot, section.cache_part, column + i), component(values, i));
    }
  } else if (column < section.width) {
    store4(section.type, target.to, cached_column(e, slot, section.cache_part, column), values);
  }
}

INLINE void store_quad(ARGUMENTS const Epilogue* e, int row, int slot, Target target, Quad quad) {
  store_half(e, row, slot, target, target.a, quad.a);
  if (!e->gated) store_half(e, row, slot, target, target.b, quad.b);
}
