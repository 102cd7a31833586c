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

// Chooses among values, never among their addresses, which would force the record out of registers.
INLINE long pick(int index, long first, long second, long third) {
  return first + (index > 0 ? second - first : 0) + (index > 1 ? third - second : 0);
}
#define OF_SECTION(field) (int)pick(index, e->sections[0].field, e->sections[1].field, e->sections[2].field)

INLINE Target target_of(ARGUMENTS const Epilogue* e, int pair) {
  const int index = (e->section_count > 1 && pair >= e->sections[1].first_pair) +
                    (e->section_count > 2 && pair >= e->sections[2].first_pair);
  const ulong to = pick(index, e->at[kFirstOutput], e->at[kFirstOutput + 1], e->at[kFirstOutput + 2]);
  Target target = {
      {OF_SECTION(first_pair), OF_SECTION(width), OF_SECTION(type), OF_SECTION(rotated), OF_SECTION(cache_part)},
      (global void*)to, 0, 0};
  const uint within = pair - target.section.first_pair;
  target.a = e->gated ? within : within + within / e->span * e->span;
  target.b = target.a + e->span;
  return target;
}

// What a quad's epilogue reads besides its sums. Loading it apart lets a caller overlap the waits.
typedef struct {
  Quad bias;
  Quad other;  // the residual; or, for RoPE, cosines and sines as rotate_quad takes them
} Extras;

INLINE float4 load_floats(ulong address, uint index) { return load4(F32, (global const void*)address, index); }

INLINE bool is_rotated(ARGUMENTS const Epilogue* e, Target target, int column) {
  return e->rope != kNoRope && target.section.rotated && (uint)column % e->head_size < e->rotated_width;
}

INLINE float4 load_neighbour_angles(ARGUMENTS const Epilogue* e, int row, Target target, int column) {
  if (!is_rotated(e, target, column)) return 0.0f;
  const uint at = (row * e->rotated_width + (uint)column % e->head_size) / 4;
  return (float4)(((global const float2*)e->at[kCos])[at], ((global const float2*)e->at[kSin])[at]);
}

INLINE Extras load_extras(ARGUMENTS const Epilogue* e, int row, int pair, Target target) {
  Extras extras = {{(float4)0.0f, (float4)0.0f}, {(float4)0.0f, (float4)0.0f}};
  if (e->has_bias) {
    extras.bias.a = load_floats(e->at[kBias], packed_position(pair));
    extras.bias.b = load_floats(e->at[kBias], packed_position(pair) + 16);
  }
  if (e->has_residual) {
    global const void* from = (global const void*)e->at[kResidual];
    const int width = target.section.width;
    const ulong first = (ulong)row * width;
    extras.other.a = load_columns(e->ragged, e->residual_type, from, first, target.a, width);
    if (!e->gated) extras.other.b = load_columns(e->ragged, e->residual_type, from, first, target.b, width);
  } else if (e->rope == kInterleaved) {
    extras.other.a = load_neighbour_angles(e, row, target, target.a);
    extras.other.b = load_neighbour_angles(e, row, target, target.b);
  } else if (is_rotated(e, target, target.a)) {
    const uint at = row * (e->rotated_width / 2) + (uint)target.a % e->head_size;
    extras.other.a = load_floats(e->at[kCos], at);
    extras.other.b = load_floats(e->at[kSin], at);
  }
  return extras;
}

INLINE float4 rotate_neighbours(float4 x, float4 angles) {
  return x * angles.xxyy + (float4)(-x.y, x.x, -x.w, x.z) * angles.zzww;
}

INLINE Quad rotate_quad(ARGUMENTS const Epilogue* e, Target target, Quad x, Quad angles) {
  Quad turned = x;
  if (e->rope == kInterleaved) {
    if (is_rotated(e, target, target.a)) turned.a = rotate_neighbours(x.a, angles.a);
    if (is_rotated(e, target, target.b)) turned.b = rotate_neighbours(x.b, angles.b);
  } else if (is_rotated(e, target, target.a)) {
    turned.a = x.a * angles.a - x.b * angles.b;
    turned.b = x.b * angles.a + x.a * angles.b;
  }
  return turned;
}

// From the sums to the values to store. `factor` completes a deferred norm.
INLINE Quad finish_quad(ARGUMENTS const Epilogue* e, Target target, Quad quad, float factor, Extras extras) {
  quad.a = quad.a * factor + extras.bias.a;
  quad.b = quad.b * factor + extras.bias.b;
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
  if (!e->has_residual) return rotate_quad(e, target, quad, extras.other);
  quad.a += extras.other.a;
  quad.b += extras.other.b;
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
  } else if (MAY_BE_RAGGED && e->ragged) {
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
