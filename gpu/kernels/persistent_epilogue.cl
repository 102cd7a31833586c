// How the team of persistent.cl finishes a tile in place. It runs each piece of code once a layer or a tile, mostly
// with one warp, so the code's length is what takes the time. Common epilogues therefore have shorter versions.
#include "persistent_team.cl"

#include "finish_lanes.cl"
#include "fragments.cl"

// NVIDIA's compiler would turn an assignment of a large record into a loop, through memory.
typedef uint __attribute__((may_alias)) Word;
#define READ_RECORD(from, to) \
  UNROLL for (int i = 0; i < sizeof(*(to)) / 4; i++) ((Word*)(to))[i] = ((local const Word*)(from))[i]

// An epilogue can only be of the kinds that the program has.
INLINE void read_epilogue(local const Epilogue* from, Epilogue* e) {
  READ_RECORD(from, e);
  if (TYPE != F16) e->half_precision = false;
  if (ONLY_ACTIVATION >= 0 && e->activation != kNoActivation) e->activation = ONLY_ACTIVATION;
  if (ONLY_ROPE >= 0 && e->rope != kNoRope) e->rope = ONLY_ROPE;
}

INLINE void compute_factors(local const Multiply* link, local float* factors) {
  if (link->epilogue.norm.parts == 0) return;
  Epilogue e;
  read_epilogue(&link->epilogue, &e);
  NO_UNROLL for (int row = get_local_id(0); row < link->product.shares.end_row; row += TEAM) {
    factors[row] = deferred_factor(&e, row);
  }
}

INLINE float factor_of(const Epilogue* e, local const TeamMemory* memory, int row) {
  return e->norm.parts > 0 ? memory->product.factors[row] : 1.0f;
}

INLINE void stage_sums(const float* sums, local TeamMemory* memory) {
  const int position = get_local_id(0) / 32 * 16 + lane_position();
  UNROLL for (int i = 0; i < STAGED_TOKENS / 4; i++) {
    local float* row = (local float*)memory->product.staged[lane_token() + fragment_token(i)];
    *(local float2*)(row + position) = (float2)(sums[fragment_sum(i)], sums[fragment_sum(i) + 2]);
  }
}

// A plain epilogue has only a bias, an activation and a store, as a gate's or the head's. A scattered one, which is the
// experts' second, lacks the activation too.
enum { kAnyEpilogue, kPlainEpilogue, kScatteredEpilogue };

INLINE int kind_of(local const Epilogue* e) {
  const bool is_plain = e->section_count == 1 && e->rope == kNoRope && e->kv_heads == 0 && !e->has_head_norm &&
                        !e->has_residual && !e->ragged && !(FACTORS && e->factor_width > 0);
  if (!is_plain) return kAnyEpilogue;
  const bool only_scatters = EXPERTS && e->scatters && !e->gated && e->activation == kNoActivation &&
                             e->sections[0].type == TYPE;
  return only_scatters ? kScatteredEpilogue : kPlainEpilogue;
}

INLINE void make_plain(Epilogue* e) {
  e->section_count = 1;
  e->sections[0].first_pair = 0;
  e->span = e->period = 16;
  e->rope = kNoRope;
  e->kv_heads = e->factor_width = 0;
  e->has_head_norm = e->has_residual = e->ragged = e->norm.begins = false;
}

// Lane l has where the segment's rows l, l + 32 and so on go. They are asked for before the product.
#define TARGET_WORDS ((WGMMA_WIDTH + 31) / 32)
typedef struct {
  int at[TARGET_WORDS];
} Targets;

INLINE Targets load_targets(local const Epilogue* e, Segment segment) {
  Targets targets;
  UNROLL for (int i = 0; i < TARGET_WORDS; i++) {
    targets.at[i] = segment.first_row + min(32 * i + lane_index(), segment.rows - 1);
    if (EXPERTS && e->scatters) targets.at[i] = load_word((global const int*)e->at[kSources] + targets.at[i]);
  }
  return targets;
}

// Returns the tile's number within its expert, and moves the biases to that expert's.
INLINE int enter_expert(Epilogue* e, Segment segment) {
  if (!EXPERTS) return segment.weight_tile;
  const uint tiles = 2 * e->pairs / TILE_ROWS;
  e->at[kBias] = bias_of_expert(e, e->at[kBias], segment.weight_tile / tiles);
  return segment.weight_tile % tiles;
}

// No output needs another's sum, so each lane stores its own.
INLINE void scatter_sums(local const Multiply* link, Segment segment, Targets targets, const float* sums) {
  Epilogue e;
  read_epilogue(&link->epilogue, &e);
  const int column = enter_expert(&e, segment) * TILE_ROWS + get_local_id(0) / 32 * 16 + lane_position();
  const int width = e.sections[0].width, token = lane_token();
  const float4 bias = EXPERT_BIASES && e.has_bias ? ((global const float2*)e.at[kBias])[column / 2].xyxy : 0.0f;
  global uint* to = (global uint*)e.at[kFirstOutput] + column / 2;
  UNROLL for (int first = 0; first < WGMMA_WIDTH; first += 8) {
    if (first >= segment.rows) continue;
    const float4 own = (float4)(sums[first / 2], sums[first / 2 + 2], sums[first / 2 + 1], sums[first / 2 + 3]);
    const uint2 words = pack4(TYPE, project_quad(&e, (Quad){own, own}, 1.0f, (Quad){bias, bias}).a);
    UNROLL for (int i = 0; i < 2; i++) {
      const uint row = shuffle_from(targets.at[first / 32], first % 32 + token + i);
      if (column < width && first + token + i < segment.rows) to[(ulong)row * (width / 2)] = i == 0 ? words.x : words.y;
    }
  }
}

// The sums pass through local memory, since an output's two halves lie in different warps. They do so STAGED_TOKENS at
// a time, always from the first registers, so that the loop need not be unrolled. Half a warp finishes a token.
INLINE void finish_staged(local const Multiply* link, bool is_plain, Segment segment, Targets targets, float* sums,
                          local TeamMemory* memory) {
  Epilogue e;
  read_epilogue(&link->epilogue, &e);
  if (is_plain) make_plain(&e);
  e.scatters = false;
  const int within = lane_index() % TILE_QUADS * 4;
  const int tile = enter_expert(&e, segment);
  const Columns columns = open_columns(&e, tile * (TILE_ROWS / 2) + within);
  NO_UNROLL for (int first = 0; first < segment.rows; first += STAGED_TOKENS) {
    TEAM_SYNC();
    stage_sums(sums, memory);
    UNROLL for (int i = STAGED_TOKENS / 2; i < WGMMA_SUMS; i++) sums[i - STAGED_TOKENS / 2] = sums[i];
    TEAM_SYNC();
    const int count = min(STAGED_TOKENS, segment.rows - first);
    NO_UNROLL for (int token = 2 * warp_index(); token < count; token += TEAM / TILE_QUADS) {
      const bool exists = token + lane_index() / TILE_QUADS < count;
      const int own = exists ? token + lane_index() / TILE_QUADS : token, row = segment.first_row + first + own;
      OpenRow open = open_row(&e, &columns, row);
      if (EXPERTS) open.index = shuffle_from(targets.at[0], own);
      local const float4* staged = &memory->product.staged[own][packed_position(within) / 4];
      const Quad values = {staged[0], staged[4]};
      close_row(&e, &columns, open, exists, values, factor_of(&e, memory, row), 0.0f, 0);
    }
    UNROLL for (int i = 1; i < TARGET_WORDS; i++) targets.at[i - 1] = targets.at[i];
  }
}

INLINE void finish_in_place(local const Multiply* link, int kind, Segment segment, Targets targets, float* sums,
                            local TeamMemory* memory) {
  if (EXPERTS && kind == kScatteredEpilogue) {
    scatter_sums(link, segment, targets, sums);
  } else if (kind == kPlainEpilogue) {
    finish_staged(link, true, segment, targets, sums, memory);
  } else {
    finish_staged(link, false, segment, targets, sums, memory);
  }
}
