// The records that the host hands to kernels. Both C++ and OpenCL C read this file.
#pragma once

#ifdef __cplusplus
#include <cstdint>
namespace windlass::gpu::args {
using Word64 = std::uint64_t;
#else
typedef ulong Word64;
#endif

enum { kTileHeight = 128, kTileWidth = 64, kTokensInPage = 16, kRowsInNarrowTile = 8, kKeysInSpan = 512 };

// A Linear is up to three phases: Prepare makes its operand, a Product multiplies, and an Epilogue finishes.
// Each lists the addresses it uses in `at`.

enum { kPrepareFrom, kPrepareTo, kPrepareGain, kPrepareShift, kPrepareResidual };
enum { kPrepareNextGain = (int)kPrepareResidual + 1, kPrepareNextOperand, kPrepareSquares, kPrepareAddresses };
enum { kNoNorm, kRmsNorm, kLayerNorm };

typedef struct {
  Word64 at[kPrepareAddresses];
  int rows;
  int width;
  int from_type;
  int to_type;
  int tiled;  // whether `to` is, in which case its padding columns are cleared
  int norm;
  int has_shift;
  int has_residual;  // which is added last
  int residual_type;
  int begins_norm;  // a DeferredNorm of the result, in one part
  float epsilon;
  float multiplier;  // of the result
  float sum_scale;   // of that plus the residual
  int unused;
} Prepare;

// A product's tile is 128 packed weight rows by `token_tile` rows of x, and an iteration is 64 columns of one tile.
// They are numbered tile by tile, and each work-group takes the next `share` of them. For each tile it touches, it
// writes one array [token_tile][128] of partial sums. That is stream-K.
//
// Experts' products are not split: an iteration is a whole tile, and work-groups take them in turn. Rows are then
// sorted rows (see Sort), and `share` equals `depth`.
typedef struct {
  int first_row;
  int end_row;
  int token_tile;
  int token_blocks;  // tiles that share their weights; they are numbered together
  int depth;         // iterations in a tile
  int iterations;
  int share;
  int expert_tiles;  // tiles of weights in one expert; 0 if there are no experts
} Shares;

enum { kProductWeights, kProductOperand, kProductPartials, kProductExpertTiles, kProductAddresses };

typedef struct {
  Word64 at[kProductAddresses];
  Shares shares;
  int choices_a_row;  // of x, for a product that gathers its rows
  // The rest is for the persistent kernel.
  int in_place;   // whether work-groups finish their own tiles, with no barrier between product and epilogue
  int coding;     // see coded.cl
  int sorted_by;  // the number, from 1, of the link that publishes the expert tiles; 0 if an earlier launch did
} Product;

enum { kMaxSections = 4, kNotCached = -1 };
// A type of keys and values, in the place of I32 so that all four fit two bits.
enum { kCachedFp8 = 3 };
enum { kNoRope, kRotateHalf, kInterleaved };
enum { kNoActivation, kSilu, kGelu, kGeluTanh, kQuickGelu, kSigmoid, kTanh };
enum { kBias, kCos, kSin, kSlots, kNextGain, kNextOperand, kSquares, kHeadGain, kSources, kFirstOutput };
// Only a Linear of one plain section has a residual or a factor, so they borrow the fourth output's place and RoPE's.
enum { kResidual = (int)kFirstOutput + (int)kMaxSections - 1, kEpilogueAddresses, kFactor = (int)kCos };
enum { kMostSquares = 48, kMostDeferredRows = 512, kWidestHeadInAWarp = 256 };

// An RMS norm between two Linears can do without a Prepare, since its divisor commutes with the product. The first
// epilogue writes its rows times the gain as the operand, and their squares summed in parts, [rows][kMostSquares].
// The second divides.
typedef struct {
  int begins;  // in the first
  int parts;   // in the second; otherwise 0
  int width;
  float epsilon;
} DeferredNorm;

typedef struct {
  int first_pair;
  int width;
  int type;
  int rotated;
  int normalised;  // by an RMS norm of each head, before RoPE
  float epsilon;
  int cache_part;
} Section;

// Packed weight rows come in groups of 32, in which row i and row i + 16 are a pair: a gate and its value, two
// channels that RoPE turns together, or else any two columns. So one work-item holds all an output needs. Of each
// `period` pairs, the first `span` join columns that are `span` apart; the rest join the halves of what is left.
typedef struct {
  Word64 at[kEpilogueAddresses];
  DeferredNorm norm;
  int section_count;
  int pairs;
  int span;
  int period;
  int has_bias;
  int half_precision;  // sums are rounded to f16
  float scale;
  int activation;
  int gated;
  int rope;
  int head_size;
  int rotated_width;
  int has_residual;
  int residual_type;
  int tiled;
  int ragged;  // some width is not a multiple of 4
  int kv_heads;
  int kv_head_size;
  int has_head_norm;
  int scatters;  // a sorted row is written to its source
  // From the fourth section on, the persistent kernel copies only if it has a use: see LINK_WORDS.
  Section sections[kMaxSections];
  float gate_limit;   // 0 for none
  int factor_width;   // of what multiplies the outputs before the residual: 1, the section's, or 0 for nothing
  int factor_stride;  // between its rows; 0 if it has one
} Epilogue;

// Some rows and some keys of one sequence, for each KV head. attention.cl says what rows are.
typedef struct __attribute__((aligned(16))) {
  int first_row;
  int end_row;
  int reach;       // token t sees the keys before t + reach
  int first_page;  // in the page list; for a segment, in pages of its own that a kernel may lay out
  int first_key;   // a position in the sequence; a segment's keys are numbered as its rows are
  int end_key;
  int first_split;  // with `splits`, the adjacent tiles that share these rows
  int splits;
  int end_settled;  // keys from first_key to here fill whole pages that this step does not write
  int floor;        // token t sees no key before t + floor, which is how a window slides
  float scale;      // of its queries, beyond the layer's
  int unused;
} AttentionTile;

enum { kQueries, kLayer, kPages, kTiles, kAttended, kSplits, kCounters, kSinks, kGate, kAttendAddresses };

// Decode attention, by attention_decode.cl or attention_team.cl. Only the second reads the heads from here, and needs
// another link to merge its splits.
typedef struct {
  Word64 at[kAttendAddresses];
  int items;
  float scale;
  int kv_heads;
  int group;
  int head_size;
  int merges;
} Attend;

enum { kMostExperts = 1024, kMostChoices = 32 };
enum { kRouteLogits, kRouteBias, kRouteChoices, kRouteWeights, kRouteScales, kRouteSharedLogits, kRouteAddresses };

typedef struct {
  Word64 at[kRouteAddresses];
  int rows;
  int experts;
  int top_k;
  int is_sigmoid;
  int has_bias;
  int normalises;
  float scale;
  int has_scales;  // one for each expert
  int has_shared;  // which is one more choice
  int unused;
} Route;

typedef struct __attribute__((aligned(8))) {
  int expert;
  int rows;  // 0 from the end of the list on
} ExpertTile;

enum { kSortChoices, kSortTiles, kSortFirstRows, kSortRanks, kSortSources, kSortAddresses };

// Gives each choice of an expert a sorted row, such that tile t of the list has one expert's rows from t * token_tile
// on. That row is the expert's first row plus the choice's rank. Ranks depend on timing, but no result on them.
// A sorted row's source is its choice's index.
typedef struct {
  Word64 at[kSortAddresses];
  int choices;
  int experts;
  int token_tile;   // a power of two
  int tiles;        // the most that any routing needs
  int is_gathered;  // whether the product gathers its sorted rows of x itself
  int is_lone;      // one token's choices take a tile each, in their order, so their rows are known before they are
} Sort;

// Prepares each row of x once, and sets the sources of its choices' sorted rows. It writes the row to those, or if
// they are gathered, to its own.
typedef struct {
  Prepare prepare;
  Sort sort;
} Dispatch;

enum { kTermValues, kTermWeights, kTermAddresses };

// The experts' outputs for each row. Their weighted sum passes through an Epilogue, as a product's does.
typedef struct {
  Word64 at[kTermAddresses];
  int rows;
  int top_k;
  int type;
  int precision;
} Terms;

typedef struct {
  Terms terms;
  Epilogue epilogue;
} Sum;

typedef struct {
  Product product;
  Epilogue epilogue;
} Multiply;

enum { kCopy, kConvert, kAdd, kMultiply, kNegate, kActivate, kClamp };
enum { kLoopA, kLoopB, kLoopOut, kLoopAddresses };
enum { kLoopRank = 6 };

typedef struct {
  Word64 offset;
  Word64 strides[kLoopRank];
  Word64 type;
} LoopOperand;

// graph/strided.h describes the loop.
typedef struct {
  Word64 at[kLoopAddresses];
  LoopOperand a;
  LoopOperand b;
  LoopOperand out;
  Word64 elements;
  int sizes[kLoopRank];
  int function;
  int activation;
  float low;
  float high;
} Loop;

enum { kWidestDeltaHead = 128, kMostTaps = 4, kNoState = -1 };
enum { kTokensInRun = 16, kTokensInChunk = 32, kLongestBrief = 8 };
enum { kDeltaQkv, kDeltaZ, kDeltaB, kDeltaA, kDeltaSequences, kDeltaRuns, kDeltaPages, kDeltaLayer, kDeltaTaps };
enum { kDeltaDecays = (int)kDeltaTaps + 1, kDeltaGain, kDeltaMixed, kDeltaOut, kDeltaAddresses };
enum { kDeltaMix, kDeltaRecur };

// StateRow in graph/op.h.
typedef struct __attribute__((aligned(16))) {
  int first_token;
  int tokens;
  int source;
  int destination;
} DeltaSequence;

// Up to kTokensInRun consecutive tokens of one sequence.
typedef struct __attribute__((aligned(16))) {
  int first_token;
  int tokens;
  int earlier;  // tokens of its sequence in this step, before it and after it
  int later;
  int source;
  int destination;
  int goes_by_chunks;
  int unused;
} DeltaRun;

// For delta_chunks.cl, which says what its matrices are.
typedef struct __attribute__((aligned(8))) {
  int first_token;
  int end_token;
} DeltaChunk;

typedef struct __attribute__((aligned(16))) {
  unsigned short t_above_p[2 * kTokensInChunk * kTokensInChunk];
  float g[kTokensInChunk];
} ChunkFactors;

// One phase of Gated DeltaNet, by gated_delta.cl.
typedef struct {
  Word64 at[kDeltaAddresses];
  int phase;
  int tokens;
  int sequences;
  int runs;
  int longest;   // sequence
  int stepwise;  // the first so many go token by token, and the rest by chunks
  int key_heads;
  int value_heads;
  int key_size;
  int value_size;
  int taps;
  int first_page;  // of this layer, in a state's list
  int out_type;
  int tiled;
  float epsilon;  // of the output's norm
  int unused;
} Delta;

enum { kMultiplyLink, kPrepareLink, kAttendLink, kRouteLink, kSortLink, kDispatchLink, kSumLink };
enum { kLoopLink = (int)kSumLink + 1, kDeltaLink };

// One entry in the persistent kernel's list.
typedef struct {
  int kind;
  // Whether the next link reads only what its own work-group wrote, so that no barrier across the device is needed.
  // Work-group r then has row r.
  int keeps_rows;
  union {
    Multiply multiply;
    Prepare prepare;
    Attend attend;
    Route route;
    Sort sort;
    Dispatch dispatch;
    Sum sum;
    Loop loop;
    Delta delta;
  } as;
} Link;

// The words that the persistent kernel counts in, which start at zero: one for its barrier, in a line of its own, and
// one for each work-group.
enum { kFirstGroupSignal = 32 };

// The largest of some logits, the first token that has it, and the sum of their weights relative to it.
typedef struct {
  float largest;
  int token;
  float total;
} Peak;

// What sampling keeps of a slice of a row.
typedef struct {
  Peak raw;
  Peak adjusted;
  int non_finite;
} Summary;

#ifdef __cplusplus
}  // namespace windlass::gpu::args
#endif
