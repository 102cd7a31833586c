// The kernels of one instruction set, as a table of functions. Threads, shapes and memory are the caller's business.
//
// Each output is one fixed sequence of floating-point operations. Tiles, tasks and threads decide only which outputs
// are computed together, so a row's bits never depend on its neighbours.
#pragma once

#include <cstddef>
#include <cstdint>

#include "graph/op.h"

namespace windlass::cpu {

inline constexpr int kPageTokens = 16;
// Kernels may read this many bytes past the end of a page pool, and never use them.
inline constexpr std::size_t kReadSlack = 256;

// A product of this many rows or fewer waits on memory. It reads `Kernels::streams` runs of panels at once.
inline constexpr int kMostStreamedRows = 2;
inline constexpr int kMostStreams = 6;

// How a packed weight holds its values (ops/packed_weight.h).
enum class PanelFormat : std::uint8_t { f32, f16, bf16, coded };
// How a product's activations are held: as floats, as bf16 for an instruction that multiplies pairs of them, or in
// blocks. With two planes, the second half of a row's stride has blocks of what the first half's rounding left out.
enum class RowFormat : std::uint8_t { f32, bf16, blocks, two_planes };

// Which bits of a step's four codes lie in one word of a block (ops/packed_weight.h): word >> shift & mask.
struct CodeBits {
  int shift = 0;
  std::uint32_t mask = 0;

  constexpr CodeBits(int bits, int step, int word) {
    const auto each_byte = [](int from, int to) { return from < to ? ((1U << to) - (1U << from)) * 0x01010101 : 0; };
    if (bits == 4 || step < bits) {
      shift = bits == 4 ? step % 2 * 4 : 0;
      mask = word == (bits == 4 ? step / 2 : step) ? each_byte(0, bits) : 0;
      return;
    }
    const int spare = 8 - bits;
    const int place = word * spare - (step - bits) * bits;
    mask = each_byte(place > 0 ? place : 0, place + spare < bits ? place + spare : bits);
    shift = mask != 0 ? bits - place : 0;
  }
};

// Integer products read each code as an unsigned byte of this many bits. A table's entries are moved into that range.
constexpr int byte_bits(const Coding& coding) {
  if (!coding.has_table()) return coding.bits;
  if (coding.levels == Levels::nonlinear) return 8;
  return coding.has_half_blocks() ? 6 : 5;
}
constexpr int middle_byte(const Coding& coding) { return 1 << (byte_bits(coding) - 1); }

// Activations rounded to 8 bits. A dot product that starts from an offset has its codes' middle byte taken out.
struct ActivationBlock {
  std::int8_t codes[kQuantisedGroup];
  float scale;
  float negated_sum;
  std::int32_t offset_at_8_bits;
  std::int32_t offset_at_5_bits;  // this and the next are narrow sums (integer_dot.h)
  std::int32_t half_offsets_at_6_bits[2];
};

// Where a product's rows go if each tile is to be finished while it is in the first-level cache, as
// activation(sum + bias) + residual. All begin at the product's first row and column.
struct Destination {
  float* out = nullptr;
  std::int64_t stride = 0;          // of `out` and `residual`
  const float* bias = nullptr;      // may be null
  const float* residual = nullptr;  // may be null
  Activation activation = Activation::none;
};

// out[row][column] = the dot product of a row of x and a column of the panels.
struct Product {
  PanelFormat format = PanelFormat::f32;
  RowFormat x_format = RowFormat::f32;
  const std::byte* x = nullptr;
  std::int64_t x_stride = 0;  // in bytes
  std::int64_t rows = 0;
  std::int64_t depth = 0;  // padded
  Coding coding;
  const std::uint8_t* table = nullptr;  // of a coding that has one: its levels, plus its middle byte
  const std::byte* panels = nullptr;
  std::int64_t panel_bytes = 0;
  std::int64_t panel_count = 0;
  float* out = nullptr;
  std::int64_t out_stride = 0;
  float* scratch = nullptr;  // a panel of floats, for coded weights
  Destination destination;   // if set, in place of `out`: not for streamed rows, or codes times floats
};

struct NormParameters {
  NormKind kind = NormKind::rms;
  float epsilon = 0;
  const float* gain = nullptr;
  const float* shift = nullptr;  // may be null
};

// Turns the first `rope.rotated_width` channels of adjacent heads, in place, all by the same angles.
struct Rotation {
  op::Rope rope;
  const float* cos = nullptr;
  const float* sin = nullptr;
  std::int64_t heads = 0;
  std::int64_t head_size = 0;
};

// One KV head of one sequence. A page holds keys as [channel][token] and values as [token][channel].
struct PagedHead {
  DType type = DType::f32;
  int head_size = 0;
  const std::byte* keys = nullptr;  // of page 0
  const std::byte* values = nullptr;
  std::int64_t page_stride = 0;  // in bytes
  const std::int32_t* pages = nullptr;
  std::int32_t first_page = 0;  // as in SequenceRow, so it may lie before `pages`
};

// The keys that one query sees: at least one. Neither bound is below that of the query before it.
struct QueryView {
  std::int32_t first_key;
  std::int32_t end_key;
  float scale;
  float sink;  // a score that joins the softmax and has no value; -infinity for none
};

// Queries that read the same KV head. Rows are `stride` floats apart, a whole number of tiles.
struct Queries {
  static constexpr int kMaxRows = 48;
  static constexpr int kStrideStep = 64;

  int rows = 0;
  std::int64_t stride = 0;
  const float* q = nullptr;
  const QueryView* views = nullptr;
  float* out = nullptr;
};

// Steps one head's state [key_size, value_size] through some tokens, as op::GatedDelta does, and replaces each v with
// the output. Tokens are `stride` floats apart. The order within a state is the kernel's own.
struct DeltaRule {
  struct Gates {
    float alpha;
    float beta;
  };

  const float* source = nullptr;
  float* destination = nullptr;  // may be the source
  std::int64_t key_size = 0;
  std::int64_t value_size = 0;
  std::int64_t tokens = 0;  // at least one
  std::int64_t stride = 0;
  const float* q = nullptr;
  const float* k = nullptr;
  float* v = nullptr;
  const Gates* gates = nullptr;
};

// One head of one segment, as [token][channel]. Kernels may read `tile_rows` tokens past the end, and never use them.
struct SegmentHead {
  int head_size = 0;
  std::int64_t tokens = 0;
  const float* keys = nullptr;
  const float* values = nullptr;
  float scale = 1;
  bool is_rounded = false;  // the keys and values have been through `round_segment`
};

struct Span {
  float largest = 0;
  float sum = 0;
};

// Unless said otherwise, an output may be one of the inputs, and nothing past `count` is touched.
struct Kernels {
  int panel_width;  // columns in a panel of a packed weight
  int tile_rows;    // rows that `product` and `attend` handle best together
  int integer_tile_rows;
  int streams;
  bool multiplies_bf16;

  void (*widen)(const void* from, DType type, float* to, std::int64_t count);
  void (*narrow)(const float* from, void* to, DType type, std::int64_t count);
  void (*round_to)(DType type, float* x, std::int64_t count);
  void (*add)(const float* a, const float* b, float* out, std::int64_t count);
  void (*multiply)(const float* a, const float* b, float* out, std::int64_t count);
  void (*scale)(const float* x, float factor, float* out, std::int64_t count);
  // out = clamp(x) + shift
  void (*clamp)(const float* x, op::Clamp bounds, float shift, float* out, std::int64_t count);
  void (*activate)(Activation function, const float* x, float* out, std::int64_t count);
  void (*normalise)(const NormParameters& norm, const float* x, float* out, std::int64_t count);
  void (*rotate)(const Rotation& rotation, float* x);

  // Whole bytes are codes whose `byte_bits` is 8.
  void (*quantise)(const float* x, bool for_whole_bytes, ActivationBlock* to, std::int64_t blocks);
  void (*product)(const Product& product);
  void (*attend)(const PagedHead& head, const Queries& queries);
  // Replaces the first of `tap_count` adjacent rows with the SiLU of their sum, weighted by `taps` [tap][width].
  void (*convolve)(const float* taps, int tap_count, float* rows, std::int64_t width);
  void (*apply_delta_rule)(const DeltaRule& rule);

  bool (*all_finite)(const float* x, std::int64_t count);
  float (*largest)(const float* x, std::int64_t count);
  // out = exp((x - shift) * factor); returns the largest and the sum of these.
  Span (*exponentiate)(const float* x, float shift, float factor, float* out, std::int64_t count);

  // For measuring the machine. `read_memory` takes a multiple of 4 KiB; `multiply_add` returns the operations done.
  void (*read_memory)(const std::byte* from, std::int64_t bytes);
  double (*multiply_add)(std::int64_t rounds);

  // Replaces up to `segment_queries` rows of queries with what they see. For each of that many, `scratch` has
  // 2 * head size + `tile_rows` floats.
  void (*attend_segment)(const SegmentHead& head, float* rows, int count, float* scratch);
  int segment_queries;
  // Rounds a head's keys and values in place, to 13 bits. The head size is a multiple of 4. Null where 16-bit integers
  // multiply no faster than floats.
  void (*round_segment)(float* keys, float* values, std::int64_t tokens, int head_size);
  // Takes from x what `quantise` kept of it.
  void (*subtract_blocks)(const ActivationBlock* kept, float* x, std::int64_t blocks);
};

}  // namespace windlass::cpu
