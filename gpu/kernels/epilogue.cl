// What follows a product: bias, head norm, activation, RoPE, factor, residual, and the store or cache write.
// Every tier ends here. A build has code only for the PhaseFeatures (steps/phases.h) that its macros name.
#include "activation.cl"
#include "cache_layout.cl"
#include "rows.cl"

// The host defines these for product_tiles.cl, which inlines the epilogue 16 times. If its branches were dropped only
// after that, a build would take five times as long.
#ifndef SECTIONS
#define ACTIVATION (e->activation)
#define GATED (e->gated)
#define ROPE (e->rope)
#define HAS_RESIDUAL (e->has_residual)
#define RESIDUAL_TYPE (e->residual_type)
#define TILED_OUTPUT (e->tiled)
#define SECTIONS (e->section_count)
#define SPAN (e->span)
#define PERIOD (e->period)
#define HAS_BIAS (e->has_bias)
#define HEAD_SIZE (e->head_size)
#define ROTATED_WIDTH (e->rotated_width)
#define CACHED_OUTPUT (e->kv_heads > 0)
#endif

// Four adjacent pairs of one row.
typedef struct {
  float4 a;
  float4 b;
} Quad;

// Where one half of a quad goes.
typedef struct {
  int column;    // in the section
  int channel;   // in its head, for RoPE
  uint in_page;  // if it is cached, its index in the cache for slot 0
} Place;

// The section that a quad belongs to, and its halves' places there. None of it depends on the row.
typedef struct {
  Section section;
  global void* to;
  Place a;
  Place b;
} Target;

// Where a pair's first half lies among the packed rows; the second is 16 further.
INLINE int packed_position(int pair) { return pair + (pair & ~15); }

// Chooses among values, never among their addresses, which would force the record out of registers.
INLINE long pick(int index, long first, long second, long third, long fourth) {
  const long of_three = first + (index > 0 ? second - first : 0) + (index > 1 ? third - second : 0);
  return FOUR_SECTIONS && index > 2 ? fourth : of_three;
}
#define OF_SECTION(field)                                                                                      \
  (int)pick(index, as_int(e->sections[0].field), as_int(e->sections[1].field), as_int(e->sections[2].field), \
            as_int(e->sections[3].field))

INLINE bool is_cached(const Epilogue* e, Section section) {
  return CACHED_OUTPUT && section.cache_part != kNotCached;
}

INLINE ulong cached_column(const Epilogue* e, int slot, int part, uint column) {
  return cache_index(slot, part, column / e->kv_head_size, column % e->kv_head_size, e->kv_heads, e->kv_head_size);
}

INLINE Place place_of(const Epilogue* e, Section section, uint column) {
  const Place place = {column, ROPE != kNoRope ? column % HEAD_SIZE : 0,
                       is_cached(e, section) ? cached_column(e, 0, section.cache_part, column) : 0};
  return place;
}

INLINE Target target_of(const Epilogue* e, int pair) {
  const int index = (SECTIONS > 1 && pair >= e->sections[1].first_pair) +
                    (SECTIONS > 2 && pair >= e->sections[2].first_pair) +
                    (FOUR_SECTIONS && SECTIONS > 3 && pair >= e->sections[3].first_pair);
  const ulong to =
      pick(index, e->at[kFirstOutput], e->at[kFirstOutput + 1], e->at[kFirstOutput + 2], e->at[kFirstOutput + 3]);
  const float epsilon = as_float(OF_SECTION(epsilon));
  const Section section = {OF_SECTION(first_pair), OF_SECTION(width), OF_SECTION(type),      OF_SECTION(rotated),
                           OF_SECTION(normalised), epsilon,           OF_SECTION(cache_part)};
  const uint within = pair - section.first_pair, in_period = within % PERIOD;
  const bool is_rest = in_period >= SPAN;
  const int a = GATED ? within : 2 * within - in_period + (is_rest ? SPAN : 0);
  const Target target = {section, (global void*)to, place_of(e, section, a),
                         place_of(e, section, a + (is_rest ? PERIOD - SPAN : SPAN))};
  return target;
}

// A quad's epilogue reads more than its sums. Loading the rest apart lets a caller overlap the waits.
INLINE float4 load_floats(ulong address, uint index) { return load4(F32, (global const void*)address, index); }

INLINE bool has_head_norm(const Epilogue* e) { return HEAD_NORMS && e->has_head_norm; }
INLINE bool has_wide_head_norm(const Epilogue* e) {
  return TWO_WARP_NORMS && has_head_norm(e) && HEAD_SIZE > kWidestHeadInAWarp;
}

// From a vector that is in the order of the packed rows, or else `otherwise`.
INLINE Quad load_packed(const Epilogue* e, int which, bool exists, int pair, float otherwise) {
  Quad quad = {(float4)otherwise, (float4)otherwise};
  if (exists) {
    quad.a = load_floats(e->at[which], packed_position(pair));
    quad.b = load_floats(e->at[which], packed_position(pair) + 16);
  }
  return quad;
}

// Experts' biases lie one after another, as their weights do.
INLINE ulong bias_of_expert(const Epilogue* e, ulong first, int expert) {
  return EXPERT_BIASES ? first + (ulong)expert * e->pairs * 2 * sizeof(float) : first;
}

INLINE Quad load_bias(const Epilogue* e, int pair) { return load_packed(e, kBias, HAS_BIAS, pair, 0); }
INLINE Quad load_head_gain(const Epilogue* e, int pair) { return load_packed(e, kHeadGain, has_head_norm(e), pair, 1); }

INLINE bool is_rotated(const Epilogue* e, Target target, Place place) {
  return ROPE != kNoRope && target.section.rotated && place.channel < ROTATED_WIDTH;
}

INLINE float4 load_neighbour_angles(const Epilogue* e, int row, Target target, Place place) {
  if (!is_rotated(e, target, place)) return 0.0f;
  const uint at = (uint)(row * ROTATED_WIDTH + place.channel) / 4;
  return (float4)(((global const float2*)e->at[kCos])[at], ((global const float2*)e->at[kSin])[at]);
}

// The residual; or, for RoPE, cosines and sines as rotate_quad takes them.
INLINE Quad load_beside(const Epilogue* e, int row, Target target) {
  Quad beside = {(float4)0.0f, (float4)0.0f};
  if (HAS_RESIDUAL) {
    global const void* from = (global const void*)e->at[kResidual];
    const int width = target.section.width;
    const ulong first = (ulong)row * width;
    beside.a = load_columns(e->ragged, RESIDUAL_TYPE, from, first, target.a.column, width);
    if (!GATED) beside.b = load_columns(e->ragged, RESIDUAL_TYPE, from, first, target.b.column, width);
  } else if (ROPE == kInterleaved) {
    beside.a = load_neighbour_angles(e, row, target, target.a);
    beside.b = load_neighbour_angles(e, row, target, target.b);
  } else if (is_rotated(e, target, target.a)) {
    const uint at = row * (ROTATED_WIDTH / 2) + target.a.channel;
    beside.a = load_floats(e->at[kCos], at);
    beside.b = load_floats(e->at[kSin], at);
  }
  return beside;
}

INLINE bool has_factor(const Epilogue* e) { return FACTORS && e->factor_width > 0; }

INLINE Quad load_factor(const Epilogue* e, int row, Target target) {
  Quad factor = {(float4)1.0f, (float4)1.0f};
  if (!has_factor(e)) return factor;
  global const float* from = (global const float*)e->at[kFactor] + (ulong)row * e->factor_stride;
  if (e->factor_width == 1) {
    factor.a = factor.b = *from;
  } else {
    factor.a = load_columns(e->ragged, F32, from, 0, target.a.column, e->factor_width);
    if (!GATED) factor.b = load_columns(e->ragged, F32, from, 0, target.b.column, e->factor_width);
  }
  return factor;
}

INLINE float4 rotate_neighbours(float4 x, float4 angles) {
  return x * angles.xxyy + (float4)(-x.y, x.x, -x.w, x.z) * angles.zzww;
}

INLINE Quad rotate_quad(const Epilogue* e, Target target, Quad x, Quad angles) {
  Quad turned = x;
  if (ROPE == kInterleaved) {
    if (is_rotated(e, target, target.a)) turned.a = rotate_neighbours(x.a, angles.a);
    if (is_rotated(e, target, target.b)) turned.b = rotate_neighbours(x.b, angles.b);
  } else if (is_rotated(e, target, target.a)) {
    turned.a = x.a * angles.a - x.b * angles.b;
    turned.b = x.b * angles.a + x.a * angles.b;
  }
  return turned;
}

// From the sums to the projection's values. `factor` completes a deferred norm.
INLINE Quad project_quad(const Epilogue* e, Quad quad, float factor, Quad bias) {
  quad.a = quad.a * factor + bias.a;
  quad.b = quad.b * factor + bias.b;
  if (e->half_precision) {
    quad.a = round4_to(F16, quad.a);
    quad.b = round4_to(F16, quad.b);
  }
  quad.a *= e->scale;
  quad.b *= e->scale;
  return quad;
}

INLINE float squares_of(Quad quad) {
  const float4 squares = quad.a * quad.a + quad.b * quad.b;
  return (squares.x + squares.y) + (squares.z + squares.w);
}

// From those to the values to store. `head_squares` is the sum over the quad's whole head, if that is normalised.
INLINE Quad finish_quad(const Epilogue* e, Target target, Quad quad, float head_squares, Quad head_gain, Quad beside,
                        Quad by) {
  if (has_head_norm(e) && target.section.normalised) {
    const float inverse_size = as_float(0x7f000000u - as_uint((float)HEAD_SIZE));  // of a power of two
    const float factor = rsqrt(head_squares * inverse_size + target.section.epsilon);
    quad.a *= factor * head_gain.a;
    quad.b *= factor * head_gain.b;
  }
  if (GATE_LIMITS && e->gate_limit > 0) {
    quad.a = within_bounds(quad.a, -INFINITY, e->gate_limit);
    quad.b = within_bounds(quad.b, -e->gate_limit, e->gate_limit) + 1.0f;
  }
  quad.a = activate(ACTIVATION, quad.a);
  if (GATED) {
    quad.a *= quad.b;
  } else {
    quad.b = activate(ACTIVATION, quad.b);
  }
  if (has_factor(e)) quad.a *= by.a, quad.b *= by.b;
  if (!HAS_RESIDUAL) return rotate_quad(e, target, quad, beside);
  quad.a += beside.a;
  quad.b += beside.b;
  return quad;
}

// The row of the output that a product's row is written to.
INLINE int output_row(const Epilogue* e, int row) {
  return EXPERTS && e->scatters ? ((global const int*)e->at[kSources])[row] : row;
}

INLINE int load_slot(const Epilogue* e, int row) {
  return CACHED_OUTPUT ? ((global const int*)e->at[kSlots])[row] : 0;
}

INLINE void store_half(const Epilogue* e, int row, int slot, Target target, Place place, float4 values) {
  const Section section = target.section;
  const int column = place.column;
  if (!is_cached(e, section)) {
    store_columns(e->ragged, TILED_OUTPUT, section.type, target.to, row, column, section.width, values);
  } else if (MAY_BE_RAGGED && e->ragged) {
    NO_UNROLL for (int i = 0; i < min(4, section.width - column); i++) {
      store_cached1(section.type, target.to, cached_column(e, slot, section.cache_part, column + i), component(values, i));
    }
  } else if (column < section.width) {
    store_cached4(section.type, target.to, cache_index(slot, 0, 0, 0, e->kv_heads, e->kv_head_size) + place.in_page, values);
  }
}

INLINE void store_quad(const Epilogue* e, int row, int slot, Target target, Quad quad) {
  store_half(e, row, slot, target, target.a, quad.a);
  if (!GATED) store_half(e, row, slot, target, target.b, quad.b);
}
